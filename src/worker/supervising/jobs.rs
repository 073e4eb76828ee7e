//! What the supervisor does for each kind of job.

use super::process::Fork;
use super::recovery::{NO_FORKS, Setback};
use super::route::Ambition;
use super::serving::Server;
use super::{Supervisor, Watch, probes};
use crate::cache::{Store, nearest};
use crate::compiler::unit;
use crate::model::{Assumption, Compile, Options, Outcome, Product, Request, Task};
use crate::protocol::{Job, Reply, Way, Work};
use std::sync::Arc;
use std::thread;

impl Supervisor {
    pub(super) fn work(&self, job: &Job, watch: &Watch) {
        let host = watch.host;
        let store = Store::open_existing(&job.cache);
        let reply = |reply| watch.reply(&reply);
        match &job.work {
            Work::Serve(request, way) => {
                let served = self.serve(request, *way, &store, watch);
                watch.return_permit();
                let (answer, used_forks) =
                    served.unwrap_or_else(|setback| (answer_to(setback), Vec::new()));
                reply(answer);
                if *way == Way::Fast && job.cache.keeps_results {
                    nearest::remember(&store, request);
                }
                used_forks.into_iter().for_each(Fork::let_finish);
            }
            Work::Identify(context) => {
                let zygote = self.zygotes.loaded(context, watch);
                let zygote = zygote.map_err(|setback| setback.into_error().to_string());
                reply(Reply::Identified(zygote.and_then(|zygote| zygote.identity(&store))));
            }
            Work::Probe(context) => {
                let broken = probes::run_all(self, context, watch);
                reply(Reply::Probed(broken.map_err(Setback::into_error)));
            }
            Work::Fetch(key) => {
                let get = |server| host.remote.get(server, &store, key);
                let found = job.cache.remote.as_ref().map_or(Ok(None), get);
                reply(Reply::Fetched(
                    found.map(|found| found.map(Into::into)).map_err(|error| error.to_string()),
                ));
            }
            Work::Stored(key, sealed) => {
                if let Some((server, sealed)) = job.cache.remote.as_ref().zip(sealed.as_ref())
                    && let Err(error) = host.remote.put(server, &store, key, sealed)
                {
                    *host.failed_upload.lock() = Some(format!("earlier upload: {error}"));
                }
                if store.needs_eviction() {
                    store.evict();
                }
            }
        }
    }

    fn serve(
        &self,
        request: &Arc<Request>,
        way: Way,
        store: &Store,
        watch: &Watch,
    ) -> Result<(Reply, Vec<Fork>), Setback> {
        let zygote = self.zygotes.loaded(&request.context, watch)?;
        let broken = &probes::broken(self, &zygote, &request.context, store, watch)?;
        if broken.contains(&Assumption::MemoryFiles) {
            let why = format!("the probe of {} fails", Assumption::MemoryFiles);
            return Ok((Reply::Unfit(why), Vec::new()));
        }
        if way == Way::Fast && !zygote.has_identity() {
            // A new toolchain's libraries are read while the first compile runs.
            let (zygote, store) = (zygote.clone(), store.clone());
            let _ = thread::Builder::new().spawn(move || drop(zygote.identity(&store)));
        }
        let request = match broken.contains(&Assumption::UnitId) {
            true => &with_unit_id_as_option(request),
            false => request,
        };
        watch.take_permit()?;
        let server = Server { supervisor: self, checkpoints: &self.checkpoints, broken, watch };
        // A compile holds the checkpoints that it leaves, even those that cannot stay after it.
        let ambition = match (way, self.checkpoints.budget().checkpoints) {
            (Way::Plain, _) | (_, 0) => Ambition::Plain,
            (_, 1..4) => Ambition::RootOnly,
            _ => Ambition::Full,
        };
        let (mut outcome, used_forks) = server.serve(request, zygote.clone(), ambition)?;
        if broken.contains(&Assumption::FileRecord) || broken.contains(&Assumption::Clock) {
            outcome.inputs = None;
        } else if way == Way::Fast {
            outcome.toolchain = zygote.identity(store).ok();
        }
        outcome.remarks.extend(watch.host.failed_upload.lock().take());
        Ok((Reply::Served(outcome.into()), used_forks))
    }
}

fn answer_to(setback: Setback) -> Reply {
    match setback {
        Setback::ForkUnsupported => Reply::Unfit(NO_FORKS.into()),
        _ => Reply::Served(Outcome::failed(setback.into_error()).into()),
    }
}

/// For a clang in whose bitcode the id cannot be replaced afterwards.
fn with_unit_id_as_option(request: &Arc<Request>) -> Arc<Request> {
    let mut request = Request::clone(request);
    if let Task::Compile(compile @ Compile { product: Product::Bitcode, .. }) = &mut request.task {
        let option = Options::parse_alone(&[format!("-cuid={}", unit::own_id(compile)).into()]);
        compile.options.flags.splice(..0, option.expect("it is valid").options.flags);
    }
    request.into()
}
