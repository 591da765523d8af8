//! From ctest's list to a suite, with a file in place of ctest.

use gpulane_model::{Arch, ResourceIds, Span, Suite};
use gpulane_suites::{DiscoveryOptions, SuiteError};
use serde_json::{Value, json};

use crate::device_files::{CUBIN, PTX, container, program};
use crate::folder::{Folder, load, names};

fn discover(
    folder: &Folder,
    tests: Value,
    archs: &str,
    were_named: bool,
) -> Result<(Vec<Arch>, Suite), SuiteError> {
    folder.write("CTestTestfile.cmake", "");
    folder.write("list.json", json!({"tests": tests}).to_string());
    let rule = "discover = [{kind = 'ctest', path = '.', tool = ['sh', '-c', 'cat list.json']}]";
    let mut file = load(&folder.write("s.toml", rule))?;
    let archs: Vec<Arch> = archs.split(' ').map(|arch| arch.parse().unwrap()).collect();
    let options = DiscoveryOptions { archs_were_named: were_named, ..Default::default() };
    let archs = file.discover_with(&archs, options)?;
    file.suite.check(&[]).unwrap();
    Ok((archs, file.suite))
}

fn listed(name: &str, command: Value, properties: Value) -> Value {
    let pairs = properties.as_object().unwrap().iter();
    let pairs: Value = pairs.map(|(name, value)| json!({"name": name, "value": value})).collect();
    json!({"name": name, "command": command, "properties": pairs})
}

#[test]
fn a_tree_runs_where_its_code_fits() {
    let folder = Folder::new();
    let built =
        |name, kind| folder.write(name, program(".nv_fatbin", &[container(&[(kind, 80, 0)])]));
    let launched = format!("-Dprogram={}", built("exact", CUBIN).display());
    let tests = json!([
        listed("exact", json!(["launcher", launched]), json!({})),
        listed("portable", json!([built("portable", PTX)]), json!({})),
    ]);
    let outcome = |archs, were_named| {
        let (archs, suite) = discover(&folder, tests.clone(), archs, were_named).unwrap();
        let archs: Vec<String> = archs.iter().map(Arch::to_string).collect();
        let turns = suite.test.iter().any(|test| test.build_tree.is_some());
        let errors = suite.test.iter().filter_map(|test| test.error_reason.clone());
        (archs.join(" "), turns, errors.collect::<String>())
    };
    let misfit = || "it is built for sm_80, which gfx942 cannot run".to_owned();
    assert_eq!(outcome("sm_80 sm_86 sm_90 gfx942", false), ("sm_80 sm_86".into(), true, "".into()));
    assert_eq!(outcome("sm_90 gfx942", false), ("sm_90".into(), false, "".into()));
    assert_eq!(outcome("sm_80 gfx942", true), ("sm_80 gfx942".into(), false, misfit()));
    assert_eq!(outcome("gfx942", false), ("gfx942".into(), false, misfit()));
}

#[test]
fn properties_become_keys() {
    let folder = Folder::new();
    folder.write("wrap.cmake", "set(ENV{CUDA_VISIBLE_DEVICES} $ENV{CTEST_RESOURCE_GROUP_0_GPUS})");
    let group = json!({"requirements": [{".type": "gpus", "slots": 30}]});
    let tests = json!([
        listed("up", json!(["up"]), json!({"FIXTURES_SETUP": ["f"], "TIMEOUT": 0.0, "CUSTOM": 1})),
        listed("other", json!(["sh", "-c", "cd x; CUDA_VISIBLE_DEVICES=1 ./t"]), json!({})),
        listed(
            "t",
            json!(["cmake", "-P=wrap.cmake"]),
            json!({
                "FIXTURES_REQUIRED": ["f"], "DEPENDS": ["up", "other", "unknown"], "COST": 2.5,
                "RESOURCE_GROUPS": [group, group], "ENVIRONMENT": ["A=b=c", "CUDA_VISIBLE_DEVICES=0"],
            })
        ),
    ]);
    let (_, suite) = discover(&folder, tests, "sm_90", false).unwrap();
    assert_eq!(names(&suite), ["t", "up", "other"]);
    let [t, up, other] = &suite.test[..] else { unreachable!() };
    assert_eq!(json!([t.depends, t.gpus, t.env]), json!([["other"], 2, {"A": "b=c"}]));
    assert_eq!(t.runner.ctest_rules().unwrap().resource_ids, ResourceIds::Mask);
    assert_eq!(up.timeout, Some(Span::LONGEST));
    assert!(other.error_reason.as_ref().unwrap().contains("changes CUDA_VISIBLE_DEVICES"));
}
