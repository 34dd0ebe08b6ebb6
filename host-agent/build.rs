//! Builds the static guest program, which the agent carries inside itself.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for input in ["../guest", "../protocol", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let target = env::var("TARGET")?;
    // Beside the profiles' folders, so that all of them share one build.
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let target_folder =
        out.ancestors().nth(4).ok_or("OUT_DIR is not in a target folder")?.join("guest-build");

    // With --target, the flags spare build scripts and macros, which cannot be static.
    let status = Command::new(env::var("CARGO")?)
        .args([
            "build",
            "--locked",
            "--package=bb-box-guest",
            "--profile=guest",
            "--target",
            &target,
            "--target-dir",
        ])
        .arg(&target_folder)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err("the guest program did not build".into());
    }
    std::fs::copy(target_folder.join(target).join("guest/bb-box-guest"), out.join("bb-box-guest"))?;
    Ok(())
}
