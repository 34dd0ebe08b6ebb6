//! The few calls that Linux and macOS do not share. All else of macOS is in `macos`, and compiles and
//! is tested on both.

#[cfg(target_os = "macos")]
mod darwin;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(target_os = "macos", test))]
mod walk;

#[cfg(target_os = "macos")]
pub use self::darwin::*;
#[cfg(target_os = "linux")]
pub use self::linux::*;

/// What the last part of a path is to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Last {
    /// A folder, or a link that leads to one.
    Folder,
    /// Anything. A link is not followed.
    Itself,
}
