//! Users, tokens, roles and pools, and what they let a call do.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{ROOT_USER, Refusal, State};

#[derive(Clone, Default)]
pub struct Access {
    pub pools: BTreeSet<String>,
    users: BTreeSet<String>,
    /// Each token's secret.
    pub tokens: BTreeMap<String, String>,
    pub roles: BTreeMap<String, Vec<String>>,
    /// A path, a role, and the user or token that has it there.
    entries: BTreeSet<(String, String, String)>,
}

impl Access {
    pub fn holder_of(&self, header: &str) -> Option<String> {
        let (token, secret) = header.strip_prefix("PVEAPIToken=")?.split_once('=')?;
        (self.tokens.get(token)? == secret).then(|| token.to_owned())
    }

    /// A token has what both it and its user were given.
    pub fn privileges(&self, token: &str, path: &str) -> BTreeSet<String> {
        let of = |holder: &str| -> BTreeSet<String> {
            let own = self.entries.iter().filter(|(at, _, who)| at == path && who == holder);
            own.flat_map(|(_, role, _)| self.roles[role].clone()).collect()
        };
        &of(token) & &of(token.split('!').next().unwrap())
    }

    pub fn pveum(&mut self, words: &[&str]) -> Result<String, String> {
        fn rows<'a>(key: &str, names: impl IntoIterator<Item = &'a String>) -> Value {
            names.into_iter().map(|name| json!({ key: name.rsplit('!').next() })).collect()
        }
        let is_done = match *words {
            ["pool", "list", ..] => return Ok(rows("poolid", &self.pools).to_string()),
            ["user", "list", ..] => return Ok(rows("userid", &self.users).to_string()),
            ["role", "list", ..] => return Ok(rows("roleid", self.roles.keys()).to_string()),
            ["user", "token", "list", ..] => {
                return Ok(rows("tokenid", self.tokens.keys()).to_string());
            }
            ["user", "token", "add", user, name, "--privsep", "1", "--output-format", "json"] => {
                let (token, secret) =
                    (format!("{user}!{name}"), format!("{:032x}", rand::random::<u128>()));
                if self.users.contains(user)
                    && self.tokens.insert(token.clone(), secret.clone()).is_none()
                {
                    return Ok(json!({ "full-tokenid": token, "value": secret }).to_string());
                }
                false
            }
            ["user", "token", "remove", user, name] => {
                let token = format!("{user}!{name}");
                self.entries.retain(|(_, _, who)| *who != token);
                self.tokens.remove(&token).is_some()
            }
            ["pool", "add", pool, ..] => self.pools.insert(pool.to_owned()),
            ["user", "add", user, ..] => self.users.insert(user.to_owned()),
            ["role", verb, role, "--privs", privileges] => {
                let old = self
                    .roles
                    .insert(role.to_owned(), privileges.split(',').map(str::to_owned).collect());
                old.is_some() == (verb == "modify")
            }
            ["acl", "modify", path, "--roles", role, "--users", user, "--tokens", token] => {
                self.entries.extend(
                    [user, token].map(|who| (path.to_owned(), role.to_owned(), who.to_owned())),
                );
                self.roles.contains_key(role) && self.tokens.contains_key(token)
            }
            _ => false,
        };
        is_done.then(String::new).ok_or_else(|| format!("pveum cannot {words:?}"))
    }
}

impl State {
    /// A guest has the rights of its pool.
    pub fn may(&self, user: &str, path: &str, privilege: &str) -> bool {
        let guest =
            path.strip_prefix("/vms/").and_then(|vmid| self.guests.get(&vmid.parse().ok()?));
        let pool = guest.and_then(|guest| guest.pool.as_ref()).map(|pool| format!("/pool/{pool}"));
        user == ROOT_USER
            || self.access.privileges(user, pool.as_deref().unwrap_or(path)).contains(privilege)
    }

    pub fn require(&self, user: &str, path: &str, privilege: &str) -> Result<(), Refusal> {
        let refusal =
            || Refusal::new(403, format!("Permission check failed ({path}, {privilege})"));
        self.may(user, path, privilege).then_some(()).ok_or_else(refusal)
    }

    /// `rule` is the schema's, such as `["perm", "/vms/{vmid}", ["VM.Audit"]]`.
    pub fn permits(&self, user: &str, rule: &Value, parameters: &[(String, String)]) -> bool {
        let Some([kind, rest @ ..]) = rule.as_array().map(Vec::as_slice) else { return true };
        match kind.as_str().unwrap() {
            "and" => rest.iter().all(|rule| self.permits(user, rule, parameters)),
            "or" => rest.iter().any(|rule| self.permits(user, rule, parameters)),
            _ => {
                let fill = |path: String, (key, value): &(String, String)| {
                    path.replace(&format!("{{{key}}}"), value)
                };
                let path = parameters.iter().fold(rest[0].as_str().unwrap().to_owned(), fill);
                let mut held = rest[1]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|name| self.may(user, &path, name.as_str().unwrap()));
                if rest.contains(&json!("any")) {
                    held.any(|is_held| is_held)
                } else {
                    held.all(|is_held| is_held)
                }
            }
        }
    }
}
