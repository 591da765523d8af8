//! A real Slurm of one node with two GPUs, on loopback, and a server that starts workers on it.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::lab::{Lab, Ran, Running, results, verdicts, wait_until};
use crate::service::request_of;
use crate::slurm::{await_reason, await_revocations, serve};

struct Cluster<'a> {
    lab: &'a Lab,
    daemons: Vec<Running>,
    /// Slurm takes no spaces in its paths, and the lab's has some.
    _folder: TempDir,
}

impl<'a> Cluster<'a> {
    fn start(lab: &'a Lab) -> Self {
        let folder = tempfile::Builder::new().prefix("gpulane-slurm.").tempdir_in("/tmp").unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o711)).unwrap();
        let at = folder.path().display().to_string();
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port());
        let [controller_port, node_port] = ports;
        let conf = format!(
            "ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={at}/munge
StateSaveLocation={at}/state
SlurmdSpoolDir={at}/spool
SlurmctldPidFile={at}/slurmctld.pid
SlurmdPidFile={at}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 Gres=gpu:h100:2
PartitionName=spare Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"
        );
        lab.write("slurm.conf", conf).write("cgroup.conf", "CgroupPlugin=cgroup/v1\n");
        lab.write("gres.conf", format!("Name=gpu Type=h100 File={at}/gpu[0-1]\n"));
        let mut cluster = Self { lab, daemons: Vec::new(), _folder: folder };
        cluster.run(&format!("mknod {at}/gpu0 c 1 3; mknod {at}/gpu1 c 1 5; mkdir {at}/state {at}/spool; mungekey -k {at}/key")).expect(0);
        cluster.daemons.push(cluster.shell(&format!(
            "exec munged -F -S {at}/munge --key-file {at}/key --pid-file {at}/munge.pid --seed-file {at}/seed"
        )));
        wait_until("munged", || fs::exists(format!("{at}/munge")).unwrap());
        for daemon in ["slurmctld", "slurmd"] {
            // Each listens at the address of its host's name.
            let line = format!("exec unshare --uts sh -c 'hostname localhost && exec {daemon} -D'");
            cluster.daemons.push(cluster.shell(&line));
        }
        wait_until("the node", || cluster.run("sinfo -h -o %t").stdout.trim() == "idle");
        let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
        for port in ports {
            assert!(sockets.contains(&format!(" 0100007F:{port:04X} 00000000:0000 0A")));
        }
        cluster
    }

    fn shell(&self, line: &str) -> Running {
        let mut command = self.lab.program("sh");
        command.env("SLURM_CONF", self.lab.path("slurm.conf"));
        Running::start(command.args(["-ec", &format!("PATH=$PATH:/usr/sbin; {line}")]))
    }

    fn run(&self, line: &str) -> Ran {
        self.shell(line).finish()
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        self.run("scancel --me; for _ in $(seq 200); do [ -n \"$(squeue -h)\" ] || break; sleep 0.2; done");
        for daemon in self.daemons.drain(..).rev() {
            daemon.signal(Signal::TERM);
            daemon.finish();
        }
    }
}

const POOL: &str = "gres = 'gpu:h100:1'\nmax_workers = 1\nsimulate = 'sm_90:2'\n";

#[test]
#[ignore = "needs Slurm, and root"]
fn workers_keep_to_their_allocation_and_survive_pre_emption() {
    let lab = Lab::new("sm_90:2");
    let cluster = Cluster::start(&lab);
    cluster.run("sbatch -p urgent --gres gpu:1 -o /dev/null --wrap 'sleep 600'").expect(0);
    wait_until("a stranger to have a GPU", || cluster.run("squeue -h -o %T").stdout == "RUNNING\n");

    let server = serve(&lab, POOL, "");
    let mark = format!("'{}'", lab.path("started").display());
    let victim = format!("[ -e {mark} ] || {{ echo > {mark}; sleep 600; }}");
    let run = server.submit(&request_of(&["true", &victim, "true"]));
    lab.await_line("started");
    let usurper = "sbatch --parsable -p urgent --gres gpu:1 -o /dev/null --wrap 'sleep 600'";
    let usurper = cluster.run(usurper).expect(0).stdout;
    await_reason(&server, "job 4 is pending");
    assert!(lab.read("gpulane-2.log").contains("pre-empted"), "{}", lab.read("gpulane-2.log"));
    cluster.run(&format!("scancel {usurper}")).expect(0);

    let report = server.report(run);
    assert_eq!(verdicts(&report), ["t0 passed passed", "t1 passed passed", "t2 passed passed"]);
    let second_gpu = &lab.devices()[1]["id"];
    assert!(results(&report).iter().all(|test| test["attempts"][0]["devices"][0] == *second_gpu));
    await_revocations(&server);
    cluster.run("squeue -h -t all -j 4 -o %T").says("COMPLETED");
    drop(server);

    let server = serve(&lab, &format!("{POOL}sbatch_options = ['--partition=absent']"), "");
    server.submit(&request_of(&["true"]));
    await_reason(&server, "sbatch failed: invalid partition specified: absent");
}
