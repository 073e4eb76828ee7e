//! A job's channel: to the supervisor that the user's processes share, or else to a private one.

use super::launch::{self, HAS_HAD_A_WORKER, NoWorker, Supervisor};
use super::per_process::PerProcess;
use super::{Caller, executable};
use crate::codec::{Digest, digest};
use crate::protocol::handshake::{self, Distrust};
use crate::protocol::{Channel, Start, View};
use rustix::process::{DumpableBehavior, dumpable_behavior, getpid};
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// A supervisor may be leaving just as we come, or may hold the address and not listen yet.
const MOST_STARTS: u32 = 6;
/// Before each start but the first. It grows with their square.
const PAUSE: Duration = Duration::from_millis(5);

/// Its lock also lets only one thread at a time start a supervisor of either kind.
static PRIVATE: PerProcess<Option<Arc<Supervisor>>> = PerProcess::new();

/// Dropping it ends the job.
pub struct Connection {
    pub channel: Channel,
    peer: Peer,
    /// Nothing has shown that the supervisor was not about to leave for being idle.
    pub may_have_found_it_leaving: bool,
}

enum Peer {
    Shared(Address),
    Private(Arc<Supervisor>),
}

struct Address {
    view: View,
    scope: Digest,
}

#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error("no supervisor stays at the address")]
    Vacant,
    #[error("the address cannot be reached: {0}")]
    Unreachable(io::Error),
    #[error("the process at the address is not to be trusted: {0}")]
    Distrust(Distrust),
    #[error("this process is not dumpable, as after a change of user")]
    NotDumpable,
    #[error("this thread differs from its process in its {0}")]
    OddThread(String),
    #[error("the shared supervisor was killed or stopped")]
    Lost,
}

impl Connection {
    pub fn open(caller: &Caller, may_share: bool) -> Result<Self, NoWorker> {
        launch::reap_orphans();
        // Users who keep their caches apart expect no sharing.
        let scope = digest(&(executable::preferred_file(), &caller.settings.cache.folder));
        let address = Address { view: View::of_this_thread(), scope };
        let mut private = PRIVATE.get().lock();
        // One that this thread no longer matches may have rights that the host has given up.
        private.take_if(|known| !known.can_serve(&address.view));
        if let Some(known) = private.clone() {
            drop(private);
            return Self::to_private(known, true, caller);
        }
        let mut obstacle = (caller.settings.shares_workers && !may_share).then_some(Obstacle::Lost);
        for starts in 0.. {
            let mut start = Start { view: address.view.clone(), scope: None };
            if caller.settings.shares_workers && may_share {
                match address.connect().map_err(|why| address.explain(why)) {
                    Ok(channel) => return Ok(Self::to_shared(channel, address)),
                    Err(Obstacle::Vacant) if starts < MOST_STARTS => start.scope = Some(scope),
                    Err(why) => obstacle = Some(why),
                }
            }
            if start.scope.is_some() {
                std::thread::sleep(PAUSE * starts * starts);
            }
            if let Some(mut new) = Supervisor::start(caller.context, &start)? {
                new.obstacle = new.obstacle.take().or(obstacle.map(|why| why.to_string()));
                return Self::to_private(private.insert(new.into()).clone(), false, caller);
            }
        }
        unreachable!("a supervisor that gets no scope is private")
    }

    fn to_shared(channel: Channel, address: Address) -> Self {
        HAS_HAD_A_WORKER.store(true, Relaxed);
        Self { channel, peer: Peer::Shared(address), may_have_found_it_leaving: false }
    }

    /// A failure to send shows in the answer.
    fn to_private(
        supervisor: Arc<Supervisor>,
        is_old: bool,
        caller: &Caller,
    ) -> Result<Self, NoWorker> {
        let (channel, theirs) = Channel::pair().map_err(NoWorker::cannot_start)?;
        let _ = supervisor.control().send_with(&(), &[theirs.as_fd()], &|| caller.patience());
        Ok(Self { channel, peer: Peer::Private(supervisor), may_have_found_it_leaving: is_old })
    }

    /// Why the supervisor is a private one, unless the user wants that.
    pub fn obstacle(&self) -> Option<&str> {
        match &self.peer {
            Peer::Shared(_) => None,
            Peer::Private(supervisor) => supervisor.obstacle.as_deref(),
        }
    }

    /// A private supervisor is not asked, as there is no other to turn to.
    pub fn is_answering(&self) -> bool {
        match &self.peer {
            Peer::Shared(address) => {
                !matches!(address.connect(), Err(Obstacle::Distrust(Distrust::Silent)))
            }
            Peer::Private(_) => true,
        }
    }

    pub fn forget_supervisor(&self) {
        if let Peer::Private(supervisor) = &self.peer {
            PRIVATE.get().lock().take_if(|current| Arc::ptr_eq(current, supervisor));
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.channel.hang_up();
    }
}

impl Address {
    fn connect(&self) -> Result<Channel, Obstacle> {
        let channel = match Channel::connect(&self.view.address(&self.scope)) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Err(Obstacle::Vacant),
            connected => connected.map_err(Obstacle::Unreachable),
        }?;
        match handshake::greet(&channel, &self.view) {
            Ok(()) => Ok(channel),
            Err(Distrust::HungUp) => Err(Obstacle::Vacant),
            Err(why) => Err(Obstacle::Distrust(why)),
        }
    }

    /// Prefers a cause in this process, for which no shared supervisor need be started.
    fn explain(&self, obstacle: Obstacle) -> Obstacle {
        if !matches!(dumpable_behavior(), Ok(DumpableBehavior::Dumpable)) {
            return Obstacle::NotDumpable;
        }
        let process = View::of_process(getpid().as_raw_pid());
        self.view.difference(&process).map_or(obstacle, |part| Obstacle::OddThread(part.into()))
    }
}

pub fn dismiss_the_private_supervisor() {
    if let Some(supervisor) = PRIVATE.existing() {
        supervisor.lock().take();
    }
}
