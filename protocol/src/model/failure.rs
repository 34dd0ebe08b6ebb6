//! The one error that crosses process boundaries.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Printable;

const QUOTE: &str = ". Its last lines:\n";
const QUOTED_LINES: usize = 20;

/// What a caller can do about a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FailureKind {
    /// The request itself is malformed.
    Usage,
    /// A rule forbids it, and nothing changed.
    Refused,
    NotFound,
    /// The same request may work later.
    Later,
    /// The work was tried and went wrong.
    Failed,
}

/// What happened and why, with the next step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    pub next: String,
}

impl Failure {
    fn new(kind: FailureKind, message: impl Into<String>, next: impl Into<String>) -> Self {
        Self { kind, message: message.into(), next: next.into() }
    }

    pub fn usage(message: impl Into<String>, next: impl Into<String>) -> Self {
        Self::new(FailureKind::Usage, message, next)
    }

    pub fn refused(message: impl Into<String>, next: impl Into<String>) -> Self {
        Self::new(FailureKind::Refused, message, next)
    }

    pub fn not_found(message: impl Into<String>, next: impl Into<String>) -> Self {
        Self::new(FailureKind::NotFound, message, next)
    }

    pub fn later(message: impl Into<String>, next: impl Into<String>) -> Self {
        Self::new(FailureKind::Later, message, next)
    }

    pub fn failed(message: impl Into<String>, next: impl Into<String>) -> Self {
        Self::new(FailureKind::Failed, message, next)
    }

    pub fn exit_status(&self) -> u8 {
        match self.kind {
            FailureKind::Usage => 2,
            FailureKind::Later => 75,
            FailureKind::Refused | FailureKind::NotFound | FailureKind::Failed => 1,
        }
    }

    /// Adds the last lines of what a script printed.
    #[must_use]
    pub fn quoting(self, output: &str) -> Self {
        let lines: Vec<_> = output.lines().collect();
        let last = lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n");
        let message = if last.is_empty() { self.message } else { self.message + QUOTE + &last };
        Self { message, ..self }
    }

    /// The two lines that a terminal shows, after any that are quoted.
    pub fn report(&self) -> String {
        let (message, quoted) = self.message.split_once(QUOTE).unwrap_or((&self.message, ""));
        let quoted: String =
            quoted.lines().map(|line| format!("| {}\n", Printable(line))).collect();
        format!("{quoted}Error: {}\nNext: {}", Printable(message), Printable(&self.next))
    }

    /// Says what the failure meant for the wider operation.
    #[must_use]
    pub fn during(self, context: impl std::fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

/// Flattens a chain of causes, keeping the kind and next step of a `Failure` inside it.
impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        use std::io::ErrorKind::{QuotaExceeded, StorageFull};

        let message = format!("{error:#}");
        if let Some(inner) = error.downcast_ref::<Self>() {
            return Self { message, ..inner.clone() };
        }
        let cause = error.root_cause().downcast_ref::<std::io::Error>();
        let next = match cause.map(std::io::Error::kind) {
            Some(StorageFull) => "Free some disk space, then try again.",
            Some(QuotaExceeded) => "Delete files in the box, or give it more with `bb-box resize`.",
            _ => "Try again. The logs in BB_BOX_HOME (~/.local/state/bb-box) may say more.",
        };
        Self::failed(message, next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_kind_and_next_step() {
        let error = anyhow::Error::new(Failure::later("it is full", "Wait.")).context("no take");
        assert_eq!(Failure::from(error), Failure::later("no take: it is full", "Wait."));
    }
}
