//! A real Redis on the loopback interface, and stand-ins for a slow network.

use crate::support::{Sandbox, wait_until};
use redis::Commands;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

pub const PASSWORD: &str = "open-sesame";

pub fn url(port: u16) -> String {
    format!("redis://:{PASSWORD}@127.0.0.1:{port}")
}

pub fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

pub fn free_port() -> u16 {
    listen().1
}

pub struct Server {
    command: Command,
    process: Child,
    pub port: u16,
}

impl Server {
    pub fn start(sandbox: &Sandbox, options: &[&str]) -> Self {
        let port = free_port();
        let folder = sandbox.path(&format!("redis-{port}"));
        std::fs::create_dir(&folder).unwrap();
        let mut command = sandbox.command("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
        command.args(["--requirepass", PASSWORD]).args(options);
        command.current_dir(folder).stdout(Stdio::null());
        let process = command.spawn().expect("install redis-server");
        let server = Self { command, process, port };
        server.wait_until_ready();
        server
    }

    /// It keeps its entries for [`Server::resume`].
    pub fn stop(&mut self) {
        self.query(&["SAVE"]);
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub fn resume(&mut self) {
        self.process = self.command.spawn().unwrap();
        self.wait_until_ready();
    }

    fn wait_until_ready(&self) {
        let size = || redis::cmd("DBSIZE").query::<u64>(&mut self.connect()?);
        wait_until("Redis answers", || size().is_ok());
    }

    fn connect(&self) -> redis::RedisResult<redis::Connection> {
        redis::Client::open(self.url())?.get_connection()
    }

    pub fn url(&self) -> String {
        url(self.port)
    }

    pub fn query(&self, words: &[&str]) -> redis::Value {
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connect().unwrap()).unwrap()
    }

    /// The names of the results that it holds.
    pub fn results(&self) -> Vec<String> {
        let names: Vec<String> = self.connect().unwrap().keys("hiprtc:*").unwrap();
        names.into_iter().filter(|name| !name.contains("probe")).collect()
    }

    /// Uploads go on after their compiles have returned.
    #[track_caller]
    pub fn wait_for_results(&self, count: usize) {
        wait_until(&format!("{count} results are uploaded"), || self.results().len() == count);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Listens on a new port, which it gives, and runs `talk` on a thread for each connection.
pub fn serve(talk: impl Fn(TcpStream) + Copy + Send + 'static) -> u16 {
    let (listener, port) = listen();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || talk(client));
        }
    });
    port
}

/// The port of a proxy for `port`, with 20 ms of delay each way and at most 64 KB under way.
pub fn distant(port: u16) -> u16 {
    serve(move |client| {
        let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let answers = (server.try_clone().unwrap(), client.try_clone().unwrap());
        thread::spawn(move || forward_late(answers.0, answers.1));
        forward_late(client, server);
    })
}

fn forward_late(mut from: TcpStream, mut to: TcpStream) {
    let (sender, under_way) = mpsc::sync_channel(2);
    thread::spawn(move || {
        let mut bytes = [0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut bytes)
            && sender.send((Instant::now(), bytes[..length].to_vec())).is_ok()
        {}
    });
    for (sent, bytes) in under_way {
        thread::sleep(Duration::from_millis(20).saturating_sub(sent.elapsed()));
        if to.write_all(&bytes).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}
