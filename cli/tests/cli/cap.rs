//! `gpulane cap`.

use crate::lab::{CLAIM, Lab};

fn caps(lab: &Lab, arguments: &str) -> Vec<String> {
    let ran = lab.gpulane(&format!("cap {arguments}")).expect(0);
    ran.stdout.lines().map(|line| line.rsplit(' ').next().unwrap().to_owned()).collect()
}

#[test]
fn a_cap_is_set_for_every_gpu_or_for_one() {
    let lab = Lab::new("sm_90,gfx942");
    let second = lab.devices()[1]["id"].as_str().unwrap().to_owned();
    assert_eq!(caps(&lab, ""), ["none", "none"]);
    assert_eq!(caps(&lab, "8"), ["8", "8"]);
    assert_eq!(caps(&lab, &format!("{second} 32")), ["32"]);
    for bad in ["0", "-1", "many", "no-such-gpu 4", &second, "a b c"] {
        lab.gpulane(&format!("cap {bad}")).expect(2);
    }
    assert_eq!(caps(&lab, ""), ["8", "32"]);
    assert_eq!(caps(&lab, "NONE"), ["none", "none"]);
}

#[test]
fn a_cap_binds_exec() {
    let lab = Lab::new("sm_90");
    lab.script("claim", CLAIM).gpulane("cap 1").expect(0);
    let all: Vec<_> = (0..6).map(|_| lab.start("exec --share 8 -- ./claim")).collect();
    all.into_iter().for_each(|running| _ = running.finish().expect(0));
}
