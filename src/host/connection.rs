//! A job's channel: to the supervisor that the user's processes share, or else to a private one.

use super::gate::Gate;
use super::launch::{HAS_HAD_A_WORKER, NoWorker, Supervisor};
use super::{Caller, executable, orphans};
use crate::codec::{Digest, digest};
use crate::machine;
use crate::per_process::PerProcess;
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
/// The pause before a start is this times the square of the number of earlier starts.
const PAUSE: Duration = Duration::from_millis(5);

static PRIVATE: PerProcess<Option<Arc<Supervisor>>> = PerProcess::new();
/// One thread at a time seeks a supervisor, so that no two start one.
static SEEKING: Gate = Gate::new();

/// Dropping it ends the job.
pub struct Connection {
    pub channel: Arc<Channel>,
    peer: Peer,
    /// The supervisor is a private one from an earlier job, which may be leaving because it is idle.
    /// A hang-up before any reply then does not mean that it was killed.
    pub may_be_leaving: bool,
}

enum Peer {
    Shared(Address),
    Private(Arc<Supervisor>),
}

struct Address {
    view: View,
    scope: Digest,
}

/// Why a job does not go to the shared supervisor.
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
        orphans::reap();
        // Users who keep their caches apart expect no sharing.
        let scope = digest(&(executable::preferred_file(), &caller.settings.cache.folder));
        let _alone = SEEKING.enter_alone(caller.deadline).map_err(NoWorker::Failed)?;
        let view = View::of_this_thread().map_err(|error| NoWorker::cannot_start(&error))?;
        let mut private = PRIVATE.lock();
        // One that this thread no longer matches may have rights that the host has given up.
        private.take_if(|known| !known.can_serve(&view));
        let known = private.clone();
        drop(private);
        if let Some(known) = known {
            return Self::to_private(known, true, caller);
        }
        let address = Address { view, scope };
        let mut obstacle = (caller.settings.shares_workers && !may_share).then_some(Obstacle::Lost);
        for starts in 0.. {
            let mut start = Start { view: address.view.clone(), scope: None };
            if caller.settings.shares_workers && may_share {
                match address.connect(caller).map_err(|why| address.explain(why)) {
                    Ok(channel) => return Ok(Self::to_shared(channel, address)),
                    Err(Obstacle::Vacant) if starts < MOST_STARTS => start.scope = Some(scope),
                    // After a passing fault, a private supervisor would end sharing for good.
                    Err(
                        Obstacle::Unreachable(error) | Obstacle::Distrust(Distrust::Hidden(error)),
                    ) if machine::is_transient(&error)
                        && error.kind() != io::ErrorKind::WouldBlock =>
                    {
                        return Err(NoWorker::cannot_start(&error));
                    }
                    Err(why) => obstacle = Some(why),
                }
            }
            let pause =
                if start.scope.is_some() { PAUSE * starts * starts } else { Duration::ZERO };
            caller.deadline.sleep(pause).map_err(NoWorker::Failed)?;
            match Supervisor::start(caller, &start) {
                Ok(Some(mut new)) => {
                    new.obstacle = new.obstacle.take().or(obstacle.map(|why| why.to_string()));
                    let new = Arc::new(new);
                    *PRIVATE.lock() = Some(new.clone());
                    return Self::to_private(new, false, caller);
                }
                Ok(None) => {}
                // Ranks that start together can exhaust a limit, though one of them succeeds.
                Err(NoWorker::Failed(_)) if start.scope.is_some() => {}
                Err(error) => return Err(error),
            }
        }
        unreachable!("a supervisor that gets no scope is private")
    }

    fn to_shared(channel: Channel, address: Address) -> Self {
        HAS_HAD_A_WORKER.store(true, Relaxed);
        Self { channel: channel.into(), peer: Peer::Shared(address), may_be_leaving: false }
    }

    /// Passes the supervisor one end of a new channel. If that fails, our end reads as closed.
    fn to_private(
        supervisor: Arc<Supervisor>,
        is_reused: bool,
        caller: &Caller,
    ) -> Result<Self, NoWorker> {
        let (channel, theirs) = Channel::pair().map_err(|error| NoWorker::cannot_start(&error))?;
        let _ = supervisor.control().send_with(&(), &[theirs.as_fd()], &|| caller.time_left());
        Ok(Self {
            channel: channel.into(),
            peer: Peer::Private(supervisor),
            may_be_leaving: is_reused,
        })
    }

    /// Why the supervisor is a private one, unless the user wants that.
    pub fn obstacle(&self) -> Option<&str> {
        match &self.peer {
            Peer::Shared(_) => None,
            Peer::Private(supervisor) => supervisor.obstacle.as_deref(),
        }
    }

    /// A private supervisor is not asked, as there is no other to turn to.
    pub fn is_answering(&self, caller: &Caller) -> bool {
        match &self.peer {
            Peer::Shared(address) => {
                !matches!(address.connect(caller), Err(Obstacle::Distrust(Distrust::Silent)))
            }
            Peer::Private(_) => true,
        }
    }

    pub fn forget_supervisor(&self) {
        if let Peer::Private(supervisor) = &self.peer {
            PRIVATE.lock().take_if(|current| Arc::ptr_eq(current, supervisor));
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.channel.hang_up();
    }
}

impl Address {
    fn connect(&self, caller: &Caller) -> Result<Channel, Obstacle> {
        let channel = match Channel::connect(&self.view.address(&self.scope)) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Err(Obstacle::Vacant),
            connected => connected.map_err(Obstacle::Unreachable),
        }?;
        match handshake::greet(&channel, &self.view, &|| caller.time_left()) {
            Ok(()) => Ok(channel),
            Err(Distrust::HungUp) => Err(Obstacle::Vacant),
            Err(why) => Err(Obstacle::Distrust(why)),
        }
    }

    /// Replaces `obstacle` if this process cannot share at all, so that no supervisor is started in vain.
    fn explain(&self, obstacle: Obstacle) -> Obstacle {
        if !matches!(dumpable_behavior(), Ok(DumpableBehavior::Dumpable)) {
            return Obstacle::NotDumpable;
        }
        let Ok(process) = View::of_process(getpid().as_raw_pid()) else { return obstacle };
        self.view.difference(&process).map_or(obstacle, |part| Obstacle::OddThread(part.into()))
    }
}
