//! The dashboard: over HTTP, and in a browser.

use serde_json::json;

use crate::browser::Browser;
use crate::lab::{Lab, Running, wait_until};
use crate::service::{Answer, Server, request_of};

const HOSTILE: &str = "=<img src=x onerror=\"window.hit=1\">&'$(touch hit)|`a`";

const PAGES: [&str; 7] = ["", "schedules", "runs", "trends", "known", "status", "fleet"];

impl Server<'_> {
    pub fn page(&self, path: &str) -> Answer {
        self.call_as(&self.token, &format!("GET //{path}"), "")
    }

    /// A form, as a page of `origin` sends it.
    fn form(&self, path: &str, origin: &str, cookie: &str, body: &str) -> Answer {
        self.call(&format!("POST //{path}"), &[("origin", origin), ("cookie", cookie)], body)
    }

    fn sign_in(&self, token: &str) -> String {
        let answer = self.form("sign-in", &self.url, "", &format!("token={token}")).expect(303);
        answer.header("set-cookie").split(';').next().unwrap().to_owned()
    }

    fn status_with(&self, cookie: &str, request: &str) -> u16 {
        self.call(request, &[("cookie", cookie), ("origin", &self.url)], "").status
    }

    fn browser(&self) -> Browser {
        let browser = Browser::start(self.lab);
        browser.open(&self.url);
        browser.type_in("#token", &format!("{}\n", self.token));
        browser.sees(".who", "Sign out");
        browser
    }
}

#[test]
fn every_page_needs_a_token_unless_reading_is_public_and_says_what_to_do_when_empty() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("--no-worker");
    let of_a_run = ["runs/1", "runs/1/causes", "runs/1/timeline", "runs/1/test?test=a&arch=sm_90"];
    let exports = ["status.md", "status.csv", "badge.svg?suite=s"];
    for path in PAGES.iter().chain(&of_a_run).chain(&exports) {
        let answer = server.call(&format!("GET //{path}"), &[], "");
        assert!(answer.status == 401 && answer.text.contains("Sign in"), "{path}");
    }
    assert!(of_a_run.iter().all(|path| server.page(path).status == 404));
    drop(server);

    let server = lab.serve("--no-worker --public-read");
    for path in PAGES {
        let answer = server.call(&format!("GET //{path}"), &[], "").expect(200);
        assert!(answer.text.contains("<pre>gpulane "), "{path}");
        assert!(answer.header("content-security-policy").starts_with("default-src 'none'"));
    }
    assert_eq!(server.form("fleet/resume", &server.url, "", "id=a&host=b").status, 401);
}

#[test]
fn a_session_acts_only_from_our_own_pages_within_its_role_and_ends_with_its_token() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("--no-worker");
    server.submit(&request_of(&["true"]));
    let [admin, reader] = [&server.token, &server.new_token("read")].map(|t| server.sign_in(t));
    let cancel =
        |origin: &str, cookie: &str| server.form("runs/1/cancel", origin, cookie, "").status;
    assert_eq!([cancel("http://127.0.0.1:1", &admin), cancel("null", &admin)], [403, 403]);
    assert_eq!(cancel(&server.url, &reader), 403);
    assert_eq!(server.status_with(&admin, "POST /runs/1/cancel"), 401);
    assert_eq!(server.status_with(&admin, "GET /runs/1"), 200);
    assert_eq!(server.get("/runs/1")["status"], "queued");
    assert_eq!(cancel(&server.url, &admin), 303);
    assert_eq!(server.get("/runs/1")["status"], "cancelled");

    server.gpulane("token revoke 2").expect(0);
    server.form("sign-out", &server.url, &admin, "").expect(303);
    assert_eq!([&reader, &admin].map(|cookie| server.status_with(cookie, "GET //")), [401, 401]);
    for (next, expected) in
        [("/runs", "/runs"), ("//a.test", "/"), ("/%5Ca.test", "/"), ("/%09/a", "/")]
    {
        let body = format!("token={}&next={next}", server.token);
        assert_eq!(server.form("sign-in", &server.url, "", &body).header("location"), expected);
    }
}

#[test]
fn exports_keep_names_as_text_and_a_badge_is_green_only_for_a_whole_real_pass() {
    let lab = Lab::new("sm_90");
    lab.suite("name = '<s>'", &[(HOSTILE, "true", ""), ("b", "false", "")]);
    lab.gpulane("run").expect(1);
    lab.gpulane("run --filter img").expect(0);
    let server = lab.serve("--no-worker");
    let csv = server.page("status.csv").expect(200).text;
    let quoted = HOSTILE.replace('"', "\"\"");
    assert_eq!(csv, format!("test,sm_90\r\n\"'{quoted}\",passed\r\n\"b\",failed\r\n"));
    assert!(server.page("status.md").expect(200).text.contains("hit)\\|`a` `` | passed |"));

    let report = r#"<testsuite><testcase name="a"/></testsuite>"#;
    lab.write("r.xml", report).gpulane("import r.xml --suite real --arch sm_90").expect(0);
    for (query, label) in [
        ("%3Cs%3E", "<s>: 1 failed, simulated"),
        ("real", "real: 1 passed"),
        ("real&arch=gfx942", "real gfx942: no result"),
    ] {
        let svg = server.page(&format!("badge.svg?suite={query}")).expect(200).text;
        let document = roxmltree::Document::parse(&svg).unwrap();
        assert_eq!(document.root_element().attribute("aria-label"), Some(label));
        assert_eq!(svg.contains("#1a7f4b"), query == "real");
    }
}

#[test]
fn the_matrix_filters_by_change_architecture_and_name() {
    let lab = Lab::new("sm_90,gfx942");
    lab.suite("", &[("m/all", "false", ""), ("m/one", "true", ""), ("gone", "true", "")]);
    lab.gpulane("run").expect(1);
    let one = "test {arch} = sm_90";
    lab.suite("", &[("m/all", "false", ""), ("m/one", one, ""), ("fine", "true", "")]);
    lab.gpulane("run").expect(1);
    let server = lab.serve("--no-worker");
    for (query, expected) in [
        ("show=one_arch", "m/one"),
        ("show=new_failure", "m/one"),
        ("show=new_failure&against=2", ""),
        ("show=blocking&arch=sm_90", "m/all"),
        ("show=missing", "gone"),
        ("search=N+e", "fine gone m/one"),
        ("folder=m/", "all one"),
    ] {
        let page = server.page(&format!("runs/2?{query}")).expect(200).text;
        let rows = page.split("<a class=\"name").skip(1);
        let names: Vec<&str> = rows.map(|row| row.split(['>', '<']).nth(1).unwrap()).collect();
        assert_eq!(names.join(" "), expected, "{query}");
    }
}

#[test]
fn a_tests_page_names_its_neighbours() {
    let lab = Lab::new("sm_90");
    let meet = |own, other| format!("touch {own}; until [ -e {other} ]; do sleep 0.05; done");
    lab.suite("", &[("left", &meet("l", "r"), ""), ("right", &meet("r", "l"), "")]);
    lab.gpulane("run --share 2").expect(0);
    let server = lab.serve("--no-worker");
    let page = server.page("runs/1/test?test=left&arch=sm_90").expect(200).text;
    assert!(page.contains("beside <code>right</code>"), "{page}");
}

#[test]
#[ignore = "needs Chromium"]
fn a_server_on_a_terminal_prints_a_link_that_signs_in_once() {
    let lab = Lab::new("sm_90");
    let on_terminal = "exec script -qfc 'exec gpulane serve --listen 127.0.0.1:0' /dev/null >&2";
    let serve = Running::start(lab.program("sh").args(["-c", on_terminal]));
    let link = serve.await_stderr("in a browser, once: ");
    let browser = Browser::start(&lab);
    browser.open(link.trim());
    browser.sees("main", "No runs yet");
    browser.click(".who button");
    browser.sees("h1", "Sign in");
    browser.open(link.trim());
    browser.sees("[role=alert]", "the link is used");
}

#[test]
#[ignore = "needs Chromium"]
fn a_run_fills_in_live_and_leads_down_to_a_log_and_its_buttons_work() {
    let lab = Lab::new("sm_90:2");
    let server = lab.serve("");
    let gated = r"until [ -e go ]; do sleep 0.05; done; printf '\033[31mwrong\033[0m\n'; exit 1";
    lab.suite("", &[("math/sin", gated, ""), ("math/cos", "true", ""), ("hang", "sleep 600", "")]);
    server.gpulane("run --detach").expect(0);
    let browser = server.browser();
    browser.open(&format!("{}/runs/1", server.url));
    browser.evaluate("window.same = true");
    browser.sees("#run-head", "of 3 done");
    lab.write("go", "");
    browser.sees("#run-head", "2 of 3 done");
    browser.sees("#matrix .spot.new", "new");
    assert_eq!(browser.evaluate("window.same"), true);
    browser.click("#cancel");
    browser.confirm();
    browser.sees("h1", "cancelled");

    browser.click(".folder");
    browser.sees(".crumbs", "math/");
    browser.click(".spot.new");
    browser.sees(".log .ansi-1", "wrong");
    browser.click("summary");
    browser.type_in("[name=reason]", "off by one\n");
    browser.sees("aside", "off by one");
    browser.open(&format!("{}/runs/1", server.url));
    browser.sees("#matrix", "Known: off by one");
    browser.click("#rerun");
    browser.sees("h1", "run 2");

    browser.open(&format!("{}/fleet", server.url));
    browser.sees("#fleet", "hang");
    browser.click("summary");
    browser.type_in("[name=reason]", "new fan\n");
    browser.sees("#fleet td", "new fan");
    assert_eq!(server.get("/devices")[0]["state"], "drained");
    browser.click("[action='/fleet/resume'] button");
    wait_until("the GPU", || server.get("/devices")[0]["state"] != "drained");
    assert_eq!(browser.complaints(), [] as [serde_json::Value; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn on_a_phone_no_architecture_or_reason_is_off_the_screen() {
    let lab = Lab::new("sm_80,sm_90,sm_120,gfx90a,gfx942");
    lab.suite("", &[("math/smoke/sinf_test", "test {arch} != gfx942", "")]);
    lab.gpulane("run").expect(1);
    lab.gpulane("known add math/smoke/sinf_test --reason rounding").expect(0);
    let server = lab.serve("--no-worker");
    let browser = server.browser();
    browser.narrow_to(500);
    let fits =
        "[...document.querySelectorAll('td')].every(it => it.getBoundingClientRect().right <= 500)";
    for path in ["", "runs", "runs/1", "known"] {
        browser.open(&format!("{}/{path}", server.url));
        assert_eq!(browser.evaluate(fits), true, "{path}");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn names_labels_and_logs_stay_text_on_every_page() {
    let lab = Lab::new("sm_90");
    let server = lab.serve("");
    let test =
        json!({"name": HOSTILE, "command": ["sh", "-c", "echo \"error: $0\"; exit 1", HOSTILE]});
    let suite = json!({"name": HOSTILE, "test": [test]});
    let request =
        json!({"suite": suite, "variant": HOSTILE, "branch": HOSTILE, "revision": HOSTILE});
    server.report(server.submit(&request));
    let mark = json!({"suite": HOSTILE, "variant": HOSTILE, "test": HOSTILE, "reason": HOSTILE});
    server.call_as(&server.token, "POST /known-failures", mark).expect(201);

    let browser = server.browser();
    let is_clean = "!window.hit && !document.querySelector('[onerror]')";
    for path in
        ["", "runs", "trends", "known", "status", "runs/1/causes", "runs/1/timeline", "runs/1"]
    {
        browser.open(&format!("{}/{path}", server.url));
        browser.sees("main", HOSTILE);
        assert_eq!(browser.evaluate(is_clean), true, "{path}");
    }
    browser.click(".spot");
    browser.sees(".log", HOSTILE);
    assert_eq!(browser.evaluate(is_clean), true);
    assert_eq!(browser.complaints(), [] as [serde_json::Value; 0]);

    let command = browser.evaluate("document.getElementById('reproduce').textContent");
    let ran = Running::start(lab.program("sh").args(["-c", command.as_str().unwrap()])).finish();
    ran.expect(1).says("Run 2 failed");
    assert!(!lab.path("hit").exists());
}
