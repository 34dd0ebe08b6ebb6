//! What a user does: write in a box, and call the controller as the command line does.

use std::sync::Arc;

use bb_box_controller::{Caller, Controller};
use bb_box_protocol::api::*;
use bb_box_protocol::model::{BoxId, Failure, OperationId};
use rand::RngExt;

use crate::model::Call;
use crate::process::unless;
use crate::world::World;

#[derive(Debug)]
pub enum Answer {
    Done(Box<Report>),
    /// Nothing was begun.
    Refused(Failure),
    Failed(Failure),
    /// The records of the call were lost before it had an answer.
    Unknown,
}

impl Answer {
    #[track_caller]
    pub fn report(self) -> Report {
        let Self::Done(report) = self else { panic!("it was not done: {self:?}") };
        *report
    }
}

pub fn change(id: &BoxId, change: Change) -> OperationRequest {
    OperationRequest::Change { r#box: BoxRef { name: id.to_string(), thread: None }, change }
}

impl World {
    /// Makes a call, again and again until a controller lives to answer it.
    pub async fn call<T>(&self, call: impl AsyncFn(&Arc<Controller>) -> T) -> T {
        self.until(async || {
            let controller = self.controller.lock().clone()?;
            unless(&controller.killed, call(&controller.program)).await
        })
        .await
    }

    pub async fn until_online(&self) {
        let status = || GetStatus { wait_for_agent: Some(std::process::id()) };
        self.call(async |controller| controller.status(&Caller::Person, status()).await)
            .await
            .unwrap();
    }

    pub async fn keep_spares(&self, count: u32) {
        self.set("kinds.linux.spares", &count.to_string()).await;
    }

    pub async fn set(&self, key: &str, value: &str) {
        let options = vec![(key.to_owned(), Some(value.to_owned()))];
        let edit = ConfigEdit::Options(options);
        let change = ChangeConfig { edit, check: false, revision: None, operation: None };
        self.call(async |controller| controller.change_config(change.clone()).await).await.unwrap();
    }

    /// Writes in a box if it is up, without a flush.
    pub fn write(&self, id: &BoxId) {
        let value = self.random(|rng| rng.random_range(0..u32::MAX));
        self.model.lock().write(&mut self.machine.lock(), id, value);
    }

    /// Runs an operation to its end, and has the model judge the answer.
    pub async fn operate(&self, request: OperationRequest) -> Answer {
        let id = self.random(OperationId::random);
        self.note(format_args!("user: {id} {request:?}"));
        let call = Call::begin(&request, &mut self.model.lock(), &self.machine.lock());
        let begin = Begin { id: id.clone(), request, fingerprint: None };
        let answer = match self.answer(&begin).await {
            Some(answer) => answer,
            None => {
                self.until_found_again(&begin.request).await;
                Answer::Unknown
            }
        };
        match &answer {
            Answer::Done(report) => self.note(format_args!("user: {id} done {}", report.r#box.id)),
            Answer::Unknown => self.note(format_args!("user: {id} is unknown")),
            Answer::Refused(why) => self.note(format_args!("user: {id} refused: {why}")),
            Answer::Failed(why) => self.note(format_args!("user: {id} failed: {why}")),
        }
        call.judge(&answer, &mut self.model.lock(), &self.machine.lock());
        answer
    }

    /// `None` if the database is lost first. Repeating the call would then begin it anew.
    async fn answer(&self, begin: &Begin) -> Option<Answer> {
        let caller = self.model.lock().agent_of.clone().map_or(Caller::Person, Caller::Agent);
        let (id, losses) =
            (&caller.own_id(begin.id.clone()), self.machine.lock().history.databases_lost);
        let is_lost = || self.machine.lock().history.databases_lost != losses;
        let has_ended =
            || self.count_records("operations WHERE id = ? AND ended_at", [id.as_str()]) == Some(1);
        let ask = async |controller: &Arc<Controller>| {
            if is_lost() {
                return None;
            }
            Some(follow(controller, &caller, begin).await.map(|standing| (standing, has_ended())))
        };
        let (mut standing, is_final) = match self.call(&ask).await? {
            Ok(told) => told,
            Err(error) => return Some(Answer::Refused(error.into())),
        };
        if !is_final {
            let admits_it = |failure: &Failure| {
                failure.message.contains("not known yet") || failure.next.contains("tries again")
            };
            assert!(
                matches!(&standing, Standing::Failed(failure) if admits_it(failure)),
                "{id} is unfinished, but its caller was told {standing:?}"
            );
            self.until(async || (has_ended() || is_lost()).then_some(())).await;
            standing = self.call(&ask).await?.unwrap().0;
        }
        if let Some(again) = self.call(&ask).await {
            assert_eq!(again.unwrap().0, standing, "a repeat of {id} got another answer");
        }
        Some(match standing {
            Standing::Done(report) => Answer::Done(report),
            Standing::Failed(failure) => Answer::Failed(failure),
            Standing::Running { .. } => unreachable!(),
        })
    }

    /// Once its box has a record again, no command of a forgotten call may still be at work.
    async fn until_found_again(&self, request: &OperationRequest) {
        let OperationRequest::Change { r#box, .. } = request else { return };
        let id: BoxId = r#box.name.parse().unwrap();
        self.until(async || {
            let is_recorded = self.count_records("boxes WHERE id = ?", [id.as_str()])? == 1;
            (is_recorded || !self.machine.lock().holds_any_of(&id)).then_some(())
        })
        .await;
    }
}

async fn follow(
    controller: &Arc<Controller>,
    caller: &Caller,
    begin: &Begin,
) -> anyhow::Result<Standing> {
    let mut standing = controller.begin(caller, begin.clone()).await?;
    while let Standing::Running { progress } = standing {
        standing = controller
            .follow(caller, Follow { id: begin.id.clone(), seen: Some(progress) })
            .await?;
    }
    Ok(standing)
}
