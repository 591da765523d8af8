use std::io::{self, BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::SystemTime;
use std::{env, fs};

use gpulane_devices::health::{SensorError, Sensors, Usage};
use gpulane_devices::locks::LockFolder;
use gpulane_devices::{Gpu, WarmHolder};
use serde::de::DeserializeOwned;
use serde_json::json;
use tempfile::TempDir;

use crate::host::{Host, process_folder};
use crate::warm::{eventually, is_running};

/// The stand-in for gpulane: it answers each `QUESTION INDEX` with a line of JSON.
pub fn main(gpus: &[Gpu]) {
    let sensors = Sensors::open(gpus, &LockFolder::open(Path::new("locks")).unwrap());
    let (mut since, mut holders) = (SystemTime::now(), Vec::new());
    for line in io::stdin().lines().map(Result::unwrap) {
        let (question, index) = line.split_once(' ').unwrap();
        let gpu = &gpus[index.parse::<usize>().unwrap()];
        let answer = match question {
            "usage" => json!(sensors.usage(gpu)),
            "xids" => {
                let xids = sensors.xids_since(gpu, since).into_iter();
                xids.map(|xid| format!("{} {:?}", xid.code, xid.blame())).collect()
            }
            "forget" => {
                since = SystemTime::now();
                json!(null)
            }
            _ => {
                holders.extend(WarmHolder::start(gpu).unwrap());
                json!(holders.last().unwrap().pid())
            }
        };
        println!("{answer}");
    }
}

struct Owner {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
    folder: TempDir,
    host: Host,
}

impl Owner {
    fn start(gpus: &'static str, variables: &[(&str, &str)]) -> Self {
        let (host, folder) = (Host::new(gpus), TempDir::new().unwrap());
        let mut command = host.command(env::current_exe().unwrap(), variables);
        command.arg("__sense").env("FAKE_FACTS", "facts").current_dir(&folder);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output, folder, host }
    }

    fn set_facts(&self, facts: &str) {
        let draft = self.folder.path().join("draft");
        fs::write(&draft, facts).unwrap();
        fs::rename(draft, self.folder.path().join("facts")).unwrap();
    }

    fn ask<T: DeserializeOwned>(&mut self, question: &str, index: usize) -> T {
        writeln!(self.process.stdin.as_ref().unwrap(), "{question} {index}").unwrap();
        serde_json::from_str(&self.output.next().unwrap().unwrap()).unwrap()
    }

    fn usage(&mut self, index: usize) -> Result<Usage, SensorError> {
        self.ask("usage", index)
    }

    fn xids(&mut self, index: usize) -> Vec<String> {
        self.ask("xids", index)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn memory_is_a_strangers_gpulanes_or_nobodys() {
    let mut owner = Owner::start("90:exclusive,90", &[]);
    let helper: u32 = owner.ask("warm", 0);
    eventually("the holder has started", || !owner.host.cuda_inits().is_empty());
    let mut ended = Command::new("true").spawn().unwrap();
    eventually("it is a zombie", || !is_running(ended.id()));
    let (stranger, dead) = (std::process::id(), ended.id());
    owner.set_facts(&format!(
        "used 0 3700\ncompute 0 2048 {stranger}\ngraphics 0 2048 {stranger}\n\
         compute 0 600 {helper}\ncompute 0 1000 {dead}\ngraphics 1 90 {stranger}\nused 1 90\n"
    ));

    let usage = owner.usage(0).unwrap();
    assert_eq!((usage.used_mib, usage.free_mib, usage.unowned_mib), (3700, Some(78_220), 1052));
    let [only] = &usage.foreign[..] else { panic!("{usage:?}") };
    assert_eq!((only.pid, only.memory_mib, only.is_graphics), (stranger, Some(2048), false));
    assert!(only.user.is_some() && usage.obstacle(0).unwrap().contains(&only.to_string()));

    let desktop = owner.usage(1).unwrap();
    assert!(desktop.foreign[0].is_graphics && !desktop.is_exclusive, "{desktop:?}");
    assert_eq!((desktop.unowned_mib, desktop.obstacle(0)), (0, None));
    ended.wait().unwrap();

    assert_eq!(Owner::start("90:terse", &[]).usage(0), Ok(Usage::default()));
}

pub fn a_hung_card_costs_one_thread_and_blocks_neither_its_siblings_nor_exit() {
    let mut owner = Owner::start("90,90,90", &[]);
    let idle = Ok(Usage { free_mib: Some(81_920), ..Usage::default() });
    (0..3).for_each(|index| assert_eq!(owner.usage(index), idle));
    let tasks = process_folder(owner.process.id()).join("task");
    let threads = || fs::read_dir(&tasks).unwrap().count();
    let before = threads();

    owner.set_facts("hang 0\nlost 2\n");
    (0..50).for_each(|_| assert_eq!(owner.usage(0), Err(SensorError::Hung)));
    assert!(threads() <= before);
    assert_eq!(owner.usage(1), idle);
    assert!(matches!(owner.usage(2), Err(SensorError::Lost(why)) if why.contains("off the bus")));

    owner.set_facts("used 0 7\nhang 1\n");
    eventually("it answers", || owner.usage(0).is_ok_and(|usage| usage.used_mib == 7));
    assert_eq!(owner.usage(1), Err(SensorError::Hung));
    drop(owner.process.stdin.take());
    assert!(owner.process.wait().unwrap().success());
}

pub fn xids_go_to_their_own_gpu_and_a_cards_to_all_its_instances() {
    let mut owner = Owner::start("90:terse,90,80:mig=2", &[("GPULANE_XID", "109=hardware")]);
    // With no PCI address, the terse card is listed first.
    (0..4).for_each(|index| drop(owner.usage(index)));
    let facts = "xid 1 31\nxid 1 94\nxid 1 109\nxid 1 999\nxid 2 43 2\nxid 2 79\n";
    owner.set_facts(facts);
    eventually("the last arrives", || owner.xids(3).len() == 2);
    assert_eq!(owner.xids(1), ["31 Test", "94 Contained", "109 Hardware", "999 Unclear"]);
    assert_eq!(owner.xids(2), ["79 Hardware"]);
    assert_eq!(owner.xids(3), ["43 Test", "79 Hardware"]);
    assert!(owner.xids(0).is_empty());

    owner.ask::<()>("forget", 0);
    owner.set_facts(&format!("{facts}xid 1 45\n"));
    eventually("only the new one is given", || owner.xids(1) == ["45 Harmless"]);
}
