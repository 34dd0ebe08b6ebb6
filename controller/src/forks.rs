//! Several forks at once. Each is an operation of its own.

use std::sync::Arc;

use anyhow::Result;
use bb_box_protocol::api::{Begin, Change, Check, ForkMany, OperationRequest, Report};
use bb_box_protocol::model::{Failure, OperationId};
use futures_util::future::join_all;

use crate::{Caller, Controller};

impl Controller {
    pub async fn fork_many(self: Arc<Self>, caller: Caller, call: ForkMany) -> Result<Vec<Report>> {
        let ForkMany { id, r#box, fork, count } = call;
        let request =
            |fork| OperationRequest::Change { r#box: r#box.clone(), change: Change::Fork(fork) };
        let (all, one) = (request(fork.among(count)?), request(fork.among(1)?));
        let part = |number| Begin {
            id: if number == 0 {
                id.clone()
            } else {
                OperationId::from_key(&format!("{id}/{number}"))
            },
            request: one.clone(),
            fingerprint: None,
        };
        let parts: Vec<_> = (0..count).map(part).collect();
        // A repeat would be refused for its own forks.
        let is_repeat = parts
            .iter()
            .try_fold(false, |any, part| anyhow::Ok(self.has_begun(&caller, part)? || any))?;
        if count > 1 && !is_repeat {
            self.check(&caller, Check { request: all }).await?;
        }
        // Apart from the call, so that one which is given up leaves no fork unbegun.
        let results = tokio::spawn(async move {
            let forks = parts.into_iter().map(|part| self.operate(&caller, part));
            join_all(forks).await.into_iter().map(|result| result.map_err(Failure::from)).collect()
        });
        Ok(all_forked(results.await?)?)
    }
}

/// The reports, or a failure that says which of the forks exist.
fn all_forked(results: Vec<Result<Report, Failure>>) -> Result<Vec<Report>, Failure> {
    let Some(failure) = results.iter().find_map(|result| result.as_ref().err()).cloned() else {
        return results.into_iter().collect();
    };
    let made: Vec<_> = results.iter().flatten().map(|report| report.r#box.name.as_str()).collect();
    if made.is_empty() {
        return Err(failure);
    }
    let (failed, all, names) = (results.len() - made.len(), results.len(), made.join(", "));
    Err(Failure::failed(
        format!(
            "{failed} of {all} forks failed, and these exist: {names}. The first failure: {failure}"
        ),
        format!("Use or release those. {}", failure.next),
    ))
}
