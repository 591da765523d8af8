fn main() {
    // `gpulane exec` starts once for each test. As a position-independent executable it would first
    // apply some 50,000 relocations, and its forks would then carry the pages that those dirtied.
    if std::env::var("TARGET").is_ok_and(|target| target.ends_with("-linux-gnu")) {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
