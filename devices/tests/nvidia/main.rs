//! The NVIDIA path and HIP's probe, against the fake libraries in `../fakes`.
//!
//! Libraries are chosen when a process starts, and helpers are the running executable. So this
//! test has a `main` of its own, and starts itself again to play the part of gpulane.

mod discovery;
mod host;
mod masks;
mod mps;
mod probe;
mod program;
mod sensors;
mod warm;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

macro_rules! trials {
    ($($module:ident::$test:ident,)+) => {
        vec![$(Trial::test(concat!(stringify!($module), "::", stringify!($test)), || {
            $module::$test();
            Ok(())
        })),+]
    };
}

fn main() -> ExitCode {
    let first = std::env::args().nth(1).unwrap_or_default();
    if let Some(code) = gpulane_devices::helper_main(&first).or_else(|| program::main(&first)) {
        return code;
    }
    // A test that is missing here is dead code, which the compiler reports.
    let trials = trials![
        discovery::cards_are_listed_in_pci_order_without_calling_cuda,
        discovery::mig_instances_stand_in_for_their_card,
        discovery::cards_that_cannot_be_used_say_why_and_the_others_work,
        discovery::a_card_that_refuses_optional_queries_is_used,
        discovery::a_driver_that_fails_or_hangs_gives_a_note,
        discovery::a_card_that_hangs_is_given_up_alone,
        discovery::a_simulation_never_touches_the_driver,
        masks::cuda_is_not_asked_where_the_order_is_known,
        masks::cuda_is_asked_what_indices_mean_elsewhere,
        masks::no_gpu_is_guessed_when_cuda_cannot_be_asked,
        masks::uuids_name_mig_instances,
        masks::an_index_is_pinned_only_where_it_is_certain,
        mps::each_obstacle_is_named,
        mps::the_daemon_is_private_pinned_and_told_to_quit,
        mps::nothing_is_left_whoever_is_killed,
        mps::a_client_that_outstays_the_owner_is_terminated_but_not_killed,
        mps::a_daemon_that_cannot_start_leaves_nothing,
        mps::only_descendants_are_terminated,
        mps::recovery_restarts_only_what_it_must,
        mps::only_an_abandoned_folder_is_swept_away,
        probe::cuda_is_probed_in_a_pinned_child_and_each_fault_is_told_apart,
        probe::hip_is_probed_with_or_without_its_compiler,
        probe::the_sites_command_is_pinned_and_cannot_overrule_a_wrong_answer,
        probe::a_probe_that_hangs_is_killed_and_the_next_one_runs,
        probe::a_probe_ends_with_a_killed_owner,
        probe::probes_take_turns_and_none_starts_behind_one_that_will_not_die,
        sensors::memory_is_a_strangers_gpulanes_or_nobodys,
        sensors::a_hung_card_costs_one_thread_and_blocks_neither_its_siblings_nor_exit,
        sensors::xids_go_to_their_own_gpu_and_a_cards_to_all_its_instances,
        warm::the_holder_is_pinned_detached_and_reaped,
        warm::the_holder_ends_with_a_killed_owner_even_inside_a_hung_driver,
        warm::only_real_nvidia_gpus_are_warmed,
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
