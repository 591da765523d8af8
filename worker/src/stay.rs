//! A job's stay on its GPUs: the look before it, its process, and the look after.

use std::cmp::Reverse;
use std::time::SystemTime;

use gpulane_devices::locks::Lane;
use gpulane_model::protocol::JobReport;
use gpulane_model::{DeviceId, Outcome, Runner};

use crate::backlog::Job;
use crate::done::{Done, is_failure};
use crate::execution::JobRun;
use crate::health::{CheckIn, Clinic, Signs, TurnedAway};
use crate::lane::Supervisor;
use crate::scratch::Scratch;
use crate::sharing::Seat;

pub(crate) struct Stay {
    pub run: JobRun,
    /// As the backlog had it, before it was relocated or narrowed.
    pub original: Job,
    pub output_folder: Scratch,
    pub clinic: Clinic,
    /// One for each GPU that the job is granted or may take.
    pub check_ins: Vec<CheckIn>,
}

pub(crate) struct Ended {
    /// The GPUs that it was granted.
    pub devices: Vec<DeviceId>,
    pub seat: Seat,
    pub supervisor: Option<Supervisor>,
    pub unused_folder: Option<Scratch>,
    pub end: End,
}

pub(crate) enum End {
    Ran(Box<Done>),
    TurnedAway(Box<Job>, TurnedAway),
}

impl Stay {
    pub async fn run(self) -> Ended {
        let Self { mut run, original, output_folder, clinic, check_ins } = self;
        let devices: Vec<DeviceId> = run.lanes.iter().map(|lane| lane.gpu().clone()).collect();
        let need = run.job.assignment.need;
        let check = async {
            match devices.is_empty() {
                true => clinic.look_over(&check_ins).await,
                false => clinic.check_in(&check_ins, need.memory_mib).await,
            }
        };
        let checked = tokio::select! {
            biased;
            checked = check => checked,
            // The supervisor is told too, and ends the test at once.
            () = run.cancel.requested() => Ok(Signs::default()),
        };
        let mut signs = match checked {
            Ok(signs) => signs,
            Err(refusal) => {
                run.lanes.into_iter().for_each(Lane::release);
                let (end, unused_folder) =
                    (End::TurnedAway(original.into(), refusal), Some(output_folder));
                return Ended {
                    devices,
                    seat: run.seat,
                    supervisor: run.supervisor,
                    unused_folder,
                    end,
                };
            }
        };
        run.mps = run.seat.mps_environments(signs.is_exclusive).await;

        let started = SystemTime::now();
        let has_many_tests =
            matches!(run.job.assignment.process.runner, Runner::Lit { .. } | Runner::Pytest { .. });
        // A simulated card can enter exclusive mode at any time.
        let can_be_taken = signs.is_exclusive || run.gpus.iter().any(|gpu| gpu.simulated);
        let is_watched = has_many_tests && can_be_taken;
        let watched = if is_watched { run.gpus.clone() } else { Vec::new() };
        let mut cases = tokio::select! {
            cases = run.execute() => cases,
            never = clinic.watch(&watched, &mut signs.intrusions), if is_watched => match never {},
        };
        for case in &mut cases {
            let was_on = |gpu| devices.contains(gpu) || case.devices.contains(gpu);
            let notes = signs.notes.iter().filter(|(gpu, _)| was_on(gpu));
            case.notes.extend(notes.map(|(_, note)| note.clone()));
            if case.outcome == Outcome::NotStarted && run.job.context.shipment.is_some() {
                case.notes.push("only the files under --ship reach a worker".into());
            }
        }
        signs.survivor = run.survivor;
        let JobRun { job, mut gpus, workspace, supervisor, cancel, seat, .. } = run;
        if devices.is_empty() {
            gpus.retain(|gpu| cases.iter().any(|case| case.devices.contains(&gpu.id)));
            // The first is the one to cross-check.
            gpus.sort_by_cached_key(|gpu| {
                let on_it = cases.iter().filter(|case| case.devices.contains(&gpu.id));
                Reverse(on_it.filter(|case| is_failure(case)).count())
            });
        }
        let driver = gpus.first().and_then(|gpu| gpu.driver.clone());
        let attempt = job.assignment.attempt;
        let report =
            JobReport { attempt, devices: devices.clone(), driver, cases, unconfirmed: None };
        let (unused_folder, output_folder) = if output_folder.is_untouched() {
            (Some(output_folder), None)
        } else {
            (None, Some(output_folder))
        };
        let mut done = Done { job, workspace, report, gpus, signs, output_folder, cancel };
        if done.is_in_doubt() {
            clinic.check_out(&done.gpus, need.memory_mib, started, &mut done.signs).await;
        }
        Ended { devices, seat, supervisor, unused_folder, end: End::Ran(done.into()) }
    }
}
