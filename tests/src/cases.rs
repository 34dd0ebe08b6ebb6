//! An install takes seconds to set up, so the cases of one topic share it.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Calls each function in turn with the same value, and fails at the end with all that failed.
#[macro_export]
macro_rules! cases {
    ($shared:expr; $($case:ident),+ $(,)?) => {{
        let shared = $shared;
        $crate::run_cases(&[$((stringify!($case), &|| $case(&shared))),+]);
    }};
}

pub fn run_cases(cases: &[(&str, &dyn Fn())]) {
    let mut failed: Vec<&str> = Vec::new();
    for (name, case) in cases {
        let began = std::time::Instant::now();
        let passed = catch_unwind(AssertUnwindSafe(case)).is_ok();
        eprintln!(
            "case {name}: {} in {:.1?}",
            if passed { "ok" } else { "FAILED" },
            began.elapsed()
        );
        failed.extend((!passed).then_some(*name));
    }
    assert!(failed.is_empty(), "these cases failed: {failed:#?}");
}
