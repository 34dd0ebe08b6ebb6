//! Secrets for a box, a thread or a project: who may set and see them.

mod delivery;
mod store;

use anyhow::Result;
use bb_box_protocol::api::{
    ListSecrets, RemoveSecret, SecretChange, SecretScope, SecretTarget, SecretView, SetSecret,
};
use bb_box_protocol::model::{Failure, SecretName, Taker};

pub use self::store::SecretFile;
use self::store::{Entry, reaches, scope_of};
use crate::{Caller, Controller, rules};

const LONGEST_VALUE: usize = 64 << 10;
const MOST_IN_A_SCOPE: usize = 100;
/// Three scopes reach a box, and a command's environment must hold them all.
const MOST_BYTES_IN_A_SCOPE: usize = 256 << 10;

/// An agent changes only what an agent set.
fn take_out(
    entries: &mut Vec<Entry>,
    caller: &Caller,
    (name, scope): (&SecretName, &SecretScope),
) -> Result<Option<SecretView>, Failure> {
    let is_meant = |entry: &mut Entry| (&entry.view.name, &entry.view.scope) == (name, scope);
    match entries.extract_if(.., is_meant).next().map(|entry| entry.view) {
        Some(view) if caller.thread().is_some() && view.set_by == Taker::Person => {
            let message = format!("the person set {name} for {scope}");
            Err(Failure::refused(message, "Choose another name, or ask the person."))
        }
        view => Ok(view),
    }
}

fn require_fit(entries: &[Entry], scope: &SecretScope) -> Result<(), Failure> {
    let values = entries.iter().filter(|entry| entry.view.scope == *scope);
    let sizes: Vec<_> = values.map(|entry| entry.value.expose().len()).collect();
    if sizes.len() > MOST_IN_A_SCOPE || sizes.iter().sum::<usize>() > MOST_BYTES_IN_A_SCOPE {
        let message = format!("{scope} may have {MOST_IN_A_SCOPE} secrets, of 256 KiB together");
        return Err(Failure::refused(message, "Remove one with `bb-box secret remove`."));
    }
    Ok(())
}

impl Controller {
    pub(crate) fn scope_meant(&self, caller: &Caller, target: SecretTarget) -> Result<SecretScope> {
        Ok(match target {
            SecretTarget::Project(project) => {
                caller.require_person().map(|()| SecretScope::Project(project))?
            }
            SecretTarget::Thread(thread) => {
                caller.thread_meant(Some(&thread)).map(|_| SecretScope::Thread(thread))?
            }
            SecretTarget::Box(wanted) => {
                let record =
                    self.database.read(|records| caller.find_box(&wanted, None, records))?;
                rules::agent::require_owner(caller, &record)?;
                rules::require_live(&record)?;
                rules::require_owned(&record)?;
                scope_of(&record)
            }
        })
    }

    pub async fn set_secret(&self, caller: &Caller, call: SetSecret) -> Result<SecretChange> {
        let SetSecret { name, value, target } = call;
        if !(1..=LONGEST_VALUE).contains(&value.expose().len()) || value.expose().contains('\0') {
            let message = "a secret is text of 1 byte to 64 KiB, with no NUL";
            return Err(Failure::usage(message, "Give such a value. Use base64 for bytes.").into());
        }
        let (scope, set_at) = (self.scope_meant(caller, target)?, self.now().timestamp());
        let secret = SecretView { name, scope, set_by: caller.taker(), set_at };
        self.secrets.update(|entries| {
            take_out(entries, caller, (&secret.name, &secret.scope))?;
            entries.push(Entry { view: secret.clone(), value });
            Ok(require_fit(entries, &secret.scope)?)
        })?;
        Ok(SecretChange { notes: self.spread_secrets(&secret.scope).await?, secret })
    }

    pub async fn remove_secret(&self, caller: &Caller, call: RemoveSecret) -> Result<SecretChange> {
        let (name, scope) = (call.name, self.scope_meant(caller, call.target)?);
        let secret =
            self.secrets.update(|entries| Ok(take_out(entries, caller, (&name, &scope))?))?;
        let secret = secret.ok_or_else(|| {
            let message = format!("{scope} has no secret {name}");
            Failure::not_found(message, "See them with `bb-box secret list`.")
        })?;
        Ok(SecretChange { notes: self.spread_secrets(&scope).await?, secret })
    }

    pub async fn list_secrets(&self, caller: &Caller, _: ListSecrets) -> Result<Vec<SecretView>> {
        let mut views = self.secrets.views();
        let Some(thread) = caller.thread() else { return Ok(views) };
        let (project, mut boxes) = self
            .database
            .read(|records| Ok((records.project_of(thread)?, caller.boxes(records)?)))?;
        boxes.retain(|record| caller.owns(record));
        let own = [Some(SecretScope::Thread(thread.clone())), project.map(SecretScope::Project)];
        views.retain(|SecretView { scope, .. }| {
            own.iter().flatten().any(|own| own == scope)
                || boxes.iter().any(|record| reaches(scope, record))
        });
        Ok(views)
    }
}
