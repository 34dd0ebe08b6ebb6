//! How a backend words its own checks for the doctor.

use super::{CheckStatus, Finding};

impl Finding {
    pub fn ok(id: &str, name: &str, detail: impl Into<String>) -> Self {
        let (id, name, detail) = (id.to_owned(), name.to_owned(), detail.into());
        Self { id, name, status: CheckStatus::Ok, detail, fix: None, host: None }
    }

    pub fn warn(id: &str, name: &str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: CheckStatus::Warn, fix: Some(fix.into()), ..Self::ok(id, name, detail) }
    }

    pub fn fail(id: &str, name: &str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: CheckStatus::Fail, ..Self::warn(id, name, detail, fix) }
    }
}
