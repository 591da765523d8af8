//! Headless Chromium, driven through chromedriver on loopback.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::{Lab, Running, wait_until};

/// WebDriver's key for an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    driver: Running,
    session_url: String,
}

impl Browser {
    pub fn start(lab: &Lab) -> Self {
        let driver =
            Running::start(lab.program("sh").args(["-c", "exec chromedriver --port=0 >&2"]));
        let port = driver.await_stderr("started successfully on port ");
        let session_url = format!("http://127.0.0.1:{}/session", port.trim_end_matches('.'));
        let mut browser = Self { driver, session_url };
        let args = [
            "--headless",
            // Its sandbox refuses to start as root, which a container often is.
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1280,900",
            &format!("--user-data-dir={}", lab.path("chromium").display()),
        ];
        let wanted =
            json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        browser.session_url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).unwrap();
    }

    pub fn narrow_to(&self, width: u32) {
        self.post("/window/rect", json!({"width": width, "height": 900})).unwrap();
    }

    /// The value of a JavaScript expression.
    pub fn evaluate(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        self.post("/execute/sync", script).unwrap_or_default()
    }

    /// Waits for an element to show this text.
    #[track_caller]
    pub fn sees(&self, selector: &str, text: &str) {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let shows = format!("{all}.some(it => it.innerText.includes({}))", json!(text));
        wait_until(&format!("`{text}` in `{selector}`"), || self.evaluate(&shows) == true);
    }

    /// Tries again if a live page replaces the element under it.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        wait_until(selector, || self.act(selector, "click", json!({})).is_ok());
    }

    #[track_caller]
    pub fn type_in(&self, selector: &str, text: &str) {
        wait_until(selector, || self.act(selector, "value", json!({"text": text})).is_ok());
    }

    pub fn confirm(&self) {
        self.post("/alert/accept", json!({})).unwrap();
    }

    /// Errors of scripts, and whatever the content security policy blocked.
    pub fn complaints(&self) -> Vec<Value> {
        let log = self.post("/se/log", json!({"type": "browser"})).unwrap();
        let is_ours = |entry: &&Value| entry["level"] == "SEVERE" && entry["source"] != "network";
        log.as_array().unwrap().iter().filter(is_ours).cloned().collect()
    }

    fn act(&self, selector: &str, action: &str, body: Value) -> Result<Value, Value> {
        let found = self.post("/element", json!({"using": "css selector", "value": selector}))?;
        self.post(&format!("/element/{}/{action}", found[ELEMENT].as_str().unwrap()), body)
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, Value> {
        gpulane_server::install_tls_provider();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let request =
            client.request(Method::POST, format!("{}{path}", self.session_url)).json(&body);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let response = request.send().await.unwrap();
            let is_ok = response.status().is_success();
            let value = response.json::<Value>().await.unwrap()["value"].take();
            if is_ok { Ok(value) } else { Err(value) }
        })
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.driver.signal(Signal::KILL);
    }
}
