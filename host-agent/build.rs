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

    // A lint links nothing, and may be for a system that this one cannot link for.
    if cfg!(clippy) {
        return Ok(std::fs::write(out.join("bb-box-guest"), "")?);
    }

    // The optimised build takes long, and a debug build is for a quick turn.
    let profile = if env::var("PROFILE")? == "debug" { "guest-dev" } else { "guest" };

    // With --target, the flags spare build scripts and macros, which cannot be static.
    let status = Command::new(env::var("CARGO")?)
        .args([
            "build",
            "--locked",
            "--package=bb-box-guest",
            "--profile",
            profile,
            "--target",
            &target,
            "--target-dir",
        ])
        .arg(&target_folder)
        .env("CARGO_BUILD_BUILD_DIR", &target_folder)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err("the guest program did not build".into());
    }
    let built = target_folder.join(target).join(profile).join("bb-box-guest");
    std::fs::copy(built, out.join("bb-box-guest"))?;
    Ok(())
}
