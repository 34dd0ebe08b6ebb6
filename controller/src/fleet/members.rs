//! The rules of membership: tokens, keys and renewals. They take the time as an argument.

use bb_box_protocol::api::LOCAL_HOST;
use bb_box_protocol::host::enrol::Proof;
use bb_box_protocol::model::{Digest, Failure, HostName};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Fleet;

pub const CERTIFICATE_LIFE: SignedDuration = SignedDuration::from_hours(90 * 24);
pub const RENEW_AFTER: SignedDuration = SignedDuration::from_hours(30 * 24);

/// How long after its last certificate a host can still get the next by itself.
const RENEWAL_LIFE: SignedDuration = SignedDuration::from_hours(365 * 24);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Member {
    token: Option<IssuedToken>,
    /// Oldest first. A renewal's answer may be lost, so the old one lasts until the new one is used.
    passes: Vec<Pass>,
    pub joined_at: Option<Timestamp>,
    pub last_seen_at: Option<Timestamp>,
    pub draining: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct IssuedToken {
    secret: Digest,
    expires_at: Timestamp,
    used: bool,
}

/// A certificate's key, and the secret that renews it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pass {
    key: Digest,
    secret: Digest,
    issued_at: Timestamp,
}

impl Pass {
    pub fn new(key: Digest, secret: &str, now: Timestamp) -> Self {
        Self { key, secret: Digest::of(secret), issued_at: now }
    }
}

impl Member {
    pub fn certificate_expires_at(&self) -> Option<Timestamp> {
        self.passes.last().map(|pass| pass.issued_at + CERTIFICATE_LIFE)
    }

    pub fn can_renew_until(&self) -> Option<Timestamp> {
        self.passes.last().map(|pass| pass.issued_at + RENEWAL_LIFE)
    }

    /// When its token expires, if it has never joined.
    pub fn invited_until(&self) -> Option<Timestamp> {
        self.token.as_ref().filter(|_| self.joined_at.is_none()).map(|token| token.expires_at)
    }
}

fn is_local(name: &HostName) -> bool {
    name.as_str() == LOCAL_HOST
}

impl Fleet {
    /// The token takes the place of any earlier one.
    pub(super) fn invite(
        &mut self,
        name: &HostName,
        secret: &str,
        expires_at: Timestamp,
        again: bool,
    ) -> Result<(), Failure> {
        if is_local(name) {
            let message = format!("{name} is the host whose agent `bb-box up` starts");
            return Err(Failure::refused(message, "Choose another name."));
        }
        let member = self.hosts.entry(name.clone()).or_default();
        if member.last_seen_at.is_some() && !again {
            return Err(Failure::refused(
                format!("there is already a host named {name}"),
                "Choose another name. To let that same machine join anew, give --again.",
            ));
        }
        member.token = Some(IssuedToken { secret: Digest::of(secret), expires_at, used: false });
        Ok(())
    }

    /// Gives the host this pass, if the proof holds at the time of its issue.
    pub fn enrol(&mut self, name: &HostName, proof: &Proof, pass: Pass) -> Result<(), Failure> {
        match proof {
            Proof::Token { secret, earlier } => self.join(name, secret, earlier.as_ref(), pass),
            Proof::Renewal { secret } => self.renew(name, secret, pass),
        }
    }

    fn join(
        &mut self,
        name: &HostName,
        secret: &str,
        earlier: Option<&HostName>,
        pass: Pass,
    ) -> Result<(), Failure> {
        let refuse = |why: &str| Err(Failure::refused(why, self.how_to_join(name)));
        let token = self.hosts.get(name).and_then(|member| member.token.as_ref());
        match token.filter(|token| token.secret == Digest::of(secret)) {
            None => return refuse("the token was withdrawn, by a newer one or the host's removal"),
            Some(token) if token.used => return refuse("the token has been used"),
            Some(token) if token.expires_at <= pass.issued_at => {
                return refuse(&format!("the token expired at {:.0}", token.expires_at));
            }
            Some(_) => {}
        }
        // Its boxes are recorded under that name.
        if let Some(other) =
            earlier.filter(|other| *other != name && self.hosts.contains_key(other))
        {
            return Err(Failure::refused(
                format!("this agent is already the host {other}"),
                format!("Run `bb-box host remove {other}` first, or set another BB_BOX_HOME."),
            ));
        }
        let member = self.hosts.entry(name.clone()).or_default();
        member.token.iter_mut().for_each(|token| token.used = true);
        (member.joined_at, member.passes) = (Some(pass.issued_at), vec![pass]);
        Ok(())
    }

    fn renew(&mut self, name: &HostName, secret: &str, pass: Pass) -> Result<(), Failure> {
        let held = self.find_pass(name, |held| held.secret == Digest::of(secret))?.clone();
        if held.issued_at + RENEWAL_LIFE <= pass.issued_at {
            let message = format!("the host {name} was away too long to renew its certificate");
            return Err(Failure::refused(message, self.how_to_join(name)));
        }
        self.hosts.entry(name.clone()).or_default().passes = vec![held, pass];
        Ok(())
    }

    /// Lets in a certificate that TLS has verified. Returns when its host joined.
    pub fn admit(&self, name: &HostName, key: &Digest) -> Result<Option<Timestamp>, Failure> {
        if !is_local(name) {
            self.find_pass(name, |pass| pass.key == *key)?;
        }
        Ok(self.hosts.get(name).and_then(|member| member.joined_at))
    }

    pub fn note_seen(&mut self, name: &HostName, key: &Digest, now: Timestamp) {
        if self.admit(name, key).is_ok() {
            let member = self.hosts.entry(name.clone()).or_default();
            member.last_seen_at = Some(now);
            let older = member.passes.iter().position(|pass| pass.key == *key);
            member.passes.drain(..older.unwrap_or(0));
        }
    }

    /// A host that has just been removed takes none either.
    pub fn takes_new_boxes(&self, name: &HostName) -> bool {
        self.hosts.get(name).map_or(is_local(name), |member| !member.draining)
    }

    fn find_pass(&self, name: &HostName, is_it: impl Fn(&&Pass) -> bool) -> Result<&Pass, Failure> {
        let member = self.hosts.get(name);
        member.and_then(|member| member.passes.iter().find(is_it)).ok_or_else(|| self.revoked(name))
    }

    pub fn revoked(&self, name: &HostName) -> Failure {
        let message = match self.hosts.get(name).and_then(|member| member.joined_at) {
            Some(_) => format!("the controller knows the host {name} by another key"),
            None => format!("the host {name} was removed"),
        };
        Failure::refused(message, self.how_to_join(name))
    }

    pub fn how_to_join(&self, name: &HostName) -> String {
        let is_known = self.hosts.get(name).is_some_and(|member| member.last_seen_at.is_some());
        let again = if is_known { " --again" } else { "" };
        format!("Get a token with `bb-box host add {name}{again}`, and join with it on the host.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name() -> HostName {
        "attic".parse().unwrap()
    }

    fn day(number: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_hours(24 * number)
    }

    /// The pass's key and its secret are both `new`.
    fn enrol(fleet: &mut Fleet, proof: Proof, new: &str, on: i64) -> Result<(), String> {
        let pass = Pass::new(Digest::of(new), new, day(on));
        fleet.enrol(&name(), &proof, pass).map_err(|failure| failure.message)
    }

    fn renew(fleet: &mut Fleet, old: &str, new: &str, on: i64) -> Result<(), String> {
        enrol(fleet, Proof::Renewal { secret: old.to_owned() }, new, on)
    }

    fn joined() -> Fleet {
        let mut fleet = Fleet::default();
        fleet.invite(&name(), "token", day(1), false).unwrap();
        enrol(&mut fleet, Proof::Token { secret: "token".to_owned(), earlier: None }, "a", 0)
            .unwrap();
        fleet
    }

    fn admitted(fleet: &Fleet) -> Vec<&str> {
        let is_admitted = |key: &&str| fleet.admit(&name(), &Digest::of(key)).is_ok();
        ["a", "b", "c", "d"].into_iter().filter(is_admitted).collect()
    }

    #[test]
    fn a_renewal_whose_answer_is_lost_can_be_repeated_and_the_old_key_goes_once_the_new_is_used() {
        let mut fleet = joined();
        renew(&mut fleet, "a", "b", 30).unwrap();
        renew(&mut fleet, "a", "c", 30).unwrap();
        fleet.note_seen(&name(), &Digest::of("a"), day(30));
        assert_eq!(admitted(&fleet), ["a", "c"]);
        fleet.note_seen(&name(), &Digest::of("c"), day(31));
        assert_eq!(admitted(&fleet), ["c"]);
        assert!(renew(&mut fleet, "a", "d", 31).unwrap_err().contains("another key"));
    }

    #[test]
    fn a_host_can_renew_for_a_year() {
        assert_eq!(renew(&mut joined(), "a", "b", 364), Ok(()));
        assert!(renew(&mut joined(), "a", "b", 365).unwrap_err().contains("away too long"));
    }

    #[test]
    fn a_removed_host_does_not_come_back_as_its_link_ends() {
        let mut fleet = joined();
        fleet.hosts.clear();
        fleet.note_seen(&name(), &Digest::of("a"), day(1));
        assert!(fleet.hosts.is_empty() && !fleet.takes_new_boxes(&name()));
        assert!(renew(&mut fleet, "a", "b", 1).unwrap_err().contains("was removed"));
    }
}
