//! Builds the guest program, which the agent carries inside itself: static for Linux guests, and on a
//! Mac for macOS guests too.

use std::env;
use std::path::PathBuf;
use std::process::Command;

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

fn main() -> Result {
    for input in ["../guest", "../protocol", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let target = env::var("TARGET")?;
    if env::var("CARGO_CFG_TARGET_OS")? != "macos" {
        return build("bb-box-guest", &target, "-Ctarget-feature=+crt-static");
    }
    // Rust ships this target's C library and linker, so a Mac needs no cross compiler.
    let linux = format!("{}-unknown-linux-musl", env::var("CARGO_CFG_TARGET_ARCH")?);
    build("bb-box-guest", &linux, "-Clinker=rust-lld")?;
    build("bb-box-guest-macos", &target, "")
}

fn build(name: &str, target: &str, flag: &str) -> Result {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // A lint links nothing, and may be for a system that this one cannot link for.
    if cfg!(clippy) {
        return Ok(std::fs::write(out.join(name), "")?);
    }
    // Beside the profiles' folders, so that all of them share one build.
    let target_folder =
        out.ancestors().nth(4).ok_or("OUT_DIR is not in a target folder")?.join("guest-build");

    // The optimised build takes long, and a debug build is for a quick turn.
    let profile = if env::var("PROFILE")? == "debug" { "guest-dev" } else { "guest" };

    // With --target, the flag spares build scripts and macros, which cannot be static.
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--locked", "--package=bb-box-guest", "--profile", profile])
        .args(["--target", target, "--target-dir"])
        .arg(&target_folder)
        .env("CARGO_BUILD_BUILD_DIR", &target_folder)
        .env("CARGO_ENCODED_RUSTFLAGS", flag)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(
            format!("the guest program did not build; try `rustup target add {target}`").into()
        );
    }
    std::fs::copy(target_folder.join(target).join(profile).join("bb-box-guest"), out.join(name))?;
    Ok(())
}
