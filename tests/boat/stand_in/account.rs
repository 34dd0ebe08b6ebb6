//! The account, and what each call does to it. Whatever takes time moves on as it is looked at.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::machine::{self, Machine};
use super::{Answer, Request, error};

const TIME: &str = "2027-01-02T03:04:05Z";
const PAGE: usize = 2;
const FREE_STARTS: u32 = 1000;

pub struct Sandbox {
    /// As the API shows it.
    pub shown: Value,
    pub machine: Option<Machine>,
    pub root: PathBuf,
    environment: Value,
    /// What the next looks at it will change.
    ahead: Vec<Value>,
}

pub struct Saved {
    shown: Value,
    root: PathBuf,
    environment: Value,
}

#[derive(Default)]
pub struct Account {
    folder: PathBuf,
    made: usize,
    pub sandboxes: Vec<Sandbox>,
    pub saved: BTreeMap<String, Saved>,
    keys: BTreeMap<String, (Value, String)>,
    pub is_trial: bool,
    /// Saved snapshots of the wallet's other users.
    pub others_saved: usize,
    pub starts_used: u32,
    pub overwrites: u32,
    pub hides_allowance: bool,
    pub hides_price: bool,
    pub ignores_labels: bool,
    /// New machines get no environment file.
    pub withholds_environment: bool,
    /// A start passes through a state that is new, and is ready before its files are there.
    pub is_slow: bool,
    pub has_no_machine: bool,
    pub fails_saves: bool,
    pub fails_stops: bool,
}

fn ok(status: u16, r#type: &str, mut body: Value) -> Answer {
    (body["ok"], body["type"]) = (true.into(), r#type.into());
    (status, body)
}

fn merge(into: &mut Value, changes: &Value) {
    into.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
}

fn stop_operation(id: &str, status: &str) -> Value {
    let error = (status == "failing").then_some("the upload failed");
    json!({ "id": id, "status": status, "requestedAt": TIME, "lastAttemptAt": null, "error": error, "endedAt": null })
}

impl Account {
    pub fn new(folder: &Path) -> Self {
        machine::make_image(&folder.join("image"));
        Self { folder: folder.to_owned(), ..Self::default() }
    }

    /// The sandboxes of one box.
    pub fn of(&mut self, id: &str) -> Vec<&mut Sandbox> {
        self.sandboxes
            .iter_mut()
            .filter(|one| one.shown["name"].as_str().unwrap().contains(id))
            .collect()
    }

    /// Somebody else's, which no call may touch.
    pub fn add_stranger(&mut self, name: &str) {
        let shown = self.new_sandbox(name, "archived");
        self.sandboxes.push(Sandbox {
            shown,
            machine: None,
            root: PathBuf::new(),
            environment: json!({}),
            ahead: vec![],
        });
    }

    fn new_sandbox(&mut self, name: &str, state: &str) -> Value {
        self.made += 1;
        let letters = (0..8).map(|place| char::from(b"abcdefgh"[(self.made >> (3 * place)) & 7]));
        let id: String = "bx_".chars().chain(letters).collect();
        json!({ "id": id, "name": name, "state": state, "desktopAvailable": false, "snapshotAvailable": true, "ip": "127.0.0.1" })
    }

    pub fn answer(&mut self, request: &Request) -> Answer {
        assert_eq!(request.headers["x-boat-org"], "personal");
        let (id, body) = (&request.id, &request.body);
        let place = self.sandboxes.iter().position(|one| one.shown["id"] == *id);
        match (request.route.as_str(), place) {
            ("GET /limits", _) => self.limits(),
            ("GET /sandboxes", _) => self.list(&request.query),
            ("POST /sandboxes", _) => self.create(request),
            ("GET /sandboxes/*", Some(place)) => {
                let sandbox = &mut self.sandboxes[place];
                sandbox.ahead.pop().inspect(|change| merge(&mut sandbox.shown, change));
                let mut shown = sandbox.shown.clone();
                if shown["state"] == "cancelled" {
                    self.sandboxes.remove(place);
                    shown =
                        json!({ "id": id, "state": "cancelled", "error": "no machine was found" });
                }
                ok(200, "sandbox.info", json!({ "sandbox": shown }))
            }
            ("PATCH /sandboxes/*", Some(place)) => {
                if let Some(refusal) = self.bad_lifetime(body).or(bad_labels(body)) {
                    return refusal;
                }
                if !(self.ignores_labels && body.get("labels").is_some()) {
                    merge(&mut self.sandboxes[place].shown, body);
                }
                ok(200, "sandbox.updated", json!({ "sandbox": self.sandboxes[place].shown }))
            }
            ("POST /sandboxes/*/stop", Some(place)) => self.stop(place, body),
            ("POST /sandboxes/*/resume", Some(place)) => self.resume(place, body),
            ("POST /sandboxes/*/sshkey", Some(place)) => {
                let Some(machine) = &self.sandboxes[place].machine else {
                    return error(409, "sandbox_not_ready");
                };
                machine.authorize(body["key"].as_str().unwrap());
                ok(
                    200,
                    "sshkey.added",
                    json!({ "machineIp": "::1", "sshUser": "user", "sshEndpoint": machine.endpoint, "hostKey": machine.host_key }),
                )
            }
            ("DELETE /sandboxes/*", Some(place)) => {
                if request.headers.get("x-ascii-confirm-delete").is_none_or(|given| given != id) {
                    return error(409, "confirmation_required");
                }
                let root = self.sandboxes.remove(place).root;
                fs::remove_dir_all(root).ok();
                let operation = json!({ "id": format!("bdop_{:032x}", self.made), "kind": "sandbox", "targetId": id, "reason": "explicit", "status": "pending", "attemptCount": 0, "requestedAt": TIME, "completedAt": null });
                ok(202, "sandbox.deleting", json!({ "operation": operation }))
            }
            ("GET /saved-snapshots", _) => {
                let snapshots =
                    self.saved.iter().filter(|(name, _)| name.starts_with(&request.query[0].1));
                let snapshots: Vec<_> = snapshots.map(|(_, saved)| &saved.shown).collect();
                let allowance = json!({ "included": 10, "used": self.saved.len() + self.others_saved, "pricePerExtraDailyDollars": self.price() });
                let allowance = (!self.hides_allowance).then_some(allowance);
                ok(
                    200,
                    "snapshot.saved.list",
                    json!({ "snapshots": snapshots, "allowance": allowance }),
                )
            }
            ("POST /saved-snapshots", _) => self.save(body),
            ("GET /saved-snapshots/*", _) => {
                let Some(saved) = self.saved.get_mut(id) else {
                    return error(404, "snapshot_not_found");
                };
                if saved.shown["status"] == "saving" {
                    let failed = json!({ "status": "failed", "error": "the capture failed" });
                    merge(
                        &mut saved.shown,
                        &if self.fails_saves {
                            failed
                        } else {
                            json!({ "status": "ready", "sizeBytes": 4096 })
                        },
                    );
                }
                ok(200, "snapshot.saved.info", json!({ "snapshot": saved.shown }))
            }
            ("DELETE /saved-snapshots/*", _) => match self.saved.get(id) {
                None => error(404, "snapshot_not_found"),
                Some(saved) if saved.shown["status"] == "saving" => error(409, "save_in_progress"),
                Some(_) => {
                    fs::remove_dir_all(self.saved.remove(id).unwrap().root).unwrap();
                    ok(200, "snapshot.saved.deleted", json!({ "name": id, "status": "deleted" }))
                }
            },
            _ => error(404, "not_found"),
        }
    }

    fn price(&self) -> Option<f64> {
        (!self.hides_price).then_some(0.056)
    }

    /// Five more starts can be paid for past the free ones.
    fn limits(&self) -> Answer {
        let used = self.starts_used;
        let window = |limit: u32| json!({ "limit": limit, "used": used, "remaining": limit.saturating_sub(used) });
        let machine = |name| json!({ "type": name, "available": name != "xlarge", "reason": null });
        ok(
            200,
            "limits",
            json!({
                "accessTier": if self.is_trial { "trial" } else { "standard" },
                "sandboxPlanKey": if self.is_trial { "trial" } else { "box_20" },
                "canStart": true, "billingStatus": "active",
                "activeSandboxes": self.sandboxes.iter().filter(|one| one.machine.is_some()).count(), "maxActiveSandboxes": 100,
                "machineTypes": (["small", "default", "large", "xlarge"].map(machine)),
                "starts": { "minute": window(9000), "hour": window(FREE_STARTS), "day": window(9000) },
                "startLimitsWithWallet": { "perMinute": 9000, "perHour": FREE_STARTS + 5, "perDay": 9000 },
                "nextStartDollars": (used < FREE_STARTS + 5).then_some(if used < FREE_STARTS { 0.0 } else { 0.002 }),
                "overagePrices": { "savedSnapshotDayDollars": self.price() },
            }),
        )
    }

    fn list(&self, query: &[(String, String)]) -> Answer {
        let is_wanted = |shown: &&Value| {
            query.iter().all(|(name, value)| match name.as_str() {
                "namePrefix" => shown["name"].as_str().unwrap().starts_with(value),
                "label" => {
                    value.split_once('=').is_some_and(|(key, text)| shown["labels"][key] == text)
                }
                _ => true,
            })
        };
        let after =
            query.iter().find(|(name, _)| name == "cursor").map_or("", |(_, cursor)| cursor);
        let mut all: Vec<_> =
            self.sandboxes.iter().map(|one| &one.shown).filter(is_wanted).collect();
        all.retain(|shown| shown["id"].as_str().unwrap() > after);
        all.sort_by_key(|shown| shown["id"].as_str());
        let next = (all.len() > PAGE).then(|| &all[PAGE - 1]["id"]);
        all.truncate(PAGE);
        ok(
            200,
            "sandbox.list",
            json!({ "sandboxes": all, "pageInfo": { "nextCursor": next, "hasMore": next.is_some(), "limit": PAGE } }),
        )
    }

    fn bad_lifetime(&self, body: &Value) -> Option<Answer> {
        let is_long = body.get("ttlSeconds")?.as_u64().is_none_or(|seconds| seconds > 7200);
        (self.is_trial && is_long).then(|| error(400, "invalid_ttl"))
    }

    fn create(&mut self, request: &Request) -> Answer {
        let body = &request.body;
        let key =
            request.headers.get("idempotency-key").map(|key| key.to_str().unwrap().to_owned());
        let created = |shown: &Value| {
            ok(
                202,
                "sandbox.created",
                json!({ "status": "provisioning", "ttlSeconds": shown["ttlSeconds"], "sandbox": shown }),
            )
        };
        if let Some((first, id)) = key.as_ref().and_then(|key| self.keys.get(key)) {
            let same =
                self.sandboxes.iter().find(|one| one.shown["id"] == *id).filter(|_| first == body);
            return same
                .map_or_else(|| error(409, "idempotency_key_reused"), |one| created(&one.shown));
        }
        if let Some(refusal) = self.bad_lifetime(body).or(bad_labels(body)) {
            return refusal;
        }
        let (source, inherited) = match body["from"].as_str().map(|name| self.saved.get(name)) {
            Some(Some(saved)) => (saved.root.clone(), saved.environment.clone()),
            Some(None) => return error(404, "snapshot_not_found"),
            None => (self.folder.join("image"), json!({})),
        };
        let mut shown = self.new_sandbox(body["name"].as_str().unwrap(), "provisioning");
        let root = self.folder.join(shown["id"].as_str().unwrap());
        machine::copy(&source, &root);
        let mut environment = body.get("env").cloned().unwrap_or(inherited);
        if body["noEnv"] != true {
            environment["ACCOUNT_SECRET"] = "leaked".into();
        } else if body["keepFiles"] != true {
            fs::remove_file(root.join("home/box/.netrc")).ok();
        }
        let labels = body.get("labels").filter(|_| body["from"].is_null());
        merge(
            &mut shown,
            &json!({ "type": body["type"], "labels": labels, "ttlSeconds": body.get("ttlSeconds").unwrap_or(&json!(3600)) }),
        );
        self.keys
            .extend(key.map(|key| (key, (body.clone(), shown["id"].as_str().unwrap().to_owned()))));
        self.sandboxes.push(Sandbox { shown, machine: None, root, environment, ahead: vec![] });
        self.start(self.sandboxes.len() - 1);
        created(&self.sandboxes.last().unwrap().shown)
    }

    fn start(&mut self, place: usize) {
        self.starts_used += 1;
        let sandbox = &mut self.sandboxes[place];
        merge(
            &mut sandbox.shown,
            &json!({ "state": "provisioning", "stoppedAt": null, "hydrated": false }),
        );
        if self.has_no_machine {
            return sandbox.ahead = vec![json!({ "state": "cancelled" })];
        }
        let lines = sandbox
            .environment
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| format!("export {name}={value}\n"));
        sandbox.machine = Some(Machine::start(
            &sandbox.root,
            (!self.withholds_environment).then(|| lines.collect()),
        ));
        sandbox.ahead = vec![json!({ "state": "idle", "hydrated": true })];
        if self.is_slow {
            sandbox.ahead.extend([json!({ "state": "ready" }), json!({ "state": "cloning" })]);
        }
    }

    fn stop(&mut self, place: usize, body: &Value) -> Answer {
        assert_ne!(body["force"], true, "a forced stop loses writes");
        self.made += 1;
        let (sandbox, id) = (&mut self.sandboxes[place], format!("stop_{}", self.made));
        if self.fails_stops {
            sandbox.shown["stop"] = stop_operation(&id, "failing");
        } else if sandbox.machine.take().is_some() {
            merge(
                &mut sandbox.shown,
                &json!({ "state": "archiving", "stop": stop_operation(&id, "pending") }),
            );
            let now = jiff::Timestamp::now();
            sandbox.ahead = vec![
                json!({ "state": "archived", "stoppedAt": now, "stop": stop_operation(&id, "completed") }),
            ];
        }
        ok(202, "sandbox.stopping", json!({ "id": sandbox.shown["id"], "status": "archiving" }))
    }

    fn resume(&mut self, place: usize, body: &Value) -> Answer {
        if let Some(refusal) = self.bad_lifetime(body) {
            return refusal;
        }
        let sandbox = &mut self.sandboxes[place];
        let answer = ok(
            202,
            "sandbox.resuming",
            json!({ "id": sandbox.shown["id"], "status": "provisioning" }),
        );
        if sandbox.shown["stop"]["status"] == "failing" {
            sandbox.shown["stop"]["status"] = "superseded".into();
            return answer;
        }
        if sandbox.shown["dataExpiredAt"].is_string() {
            return error(409, "snapshot_data_expired");
        }
        if sandbox.shown["state"] != "archived" {
            return error(409, "sandbox_not_ready");
        }
        sandbox.environment = body.get("env").unwrap_or(&sandbox.environment).clone();
        for key in ["type", "ttlSeconds"] {
            sandbox.shown[key] = body.get(key).unwrap_or(&sandbox.shown[key]).clone();
        }
        self.start(place);
        answer
    }

    fn save(&mut self, body: &Value) -> Answer {
        if self.is_trial {
            return error(403, "trial_saved_snapshots_not_allowed");
        }
        let source = self.sandboxes.iter().find(|one| one.shown["id"] == body["sandboxId"]);
        let Some(source) = source else { return error(404, "not_found") };
        self.made += 1;
        let root = self.folder.join(format!("saved-{}", self.made));
        machine::copy(&source.root, &root);
        let shown = json!({ "name": body["name"], "status": "saving", "sourceSandboxId": body["sandboxId"], "createdAt": TIME });
        let saved = Saved { shown: shown.clone(), root, environment: source.environment.clone() };
        self.overwrites += u32::from(
            self.saved.insert(body["name"].as_str().unwrap().to_owned(), saved).is_some(),
        );
        ok(202, "snapshot.saved.saving", json!({ "status": "saving", "snapshot": shown }))
    }
}

fn bad_labels(body: &Value) -> Option<Answer> {
    let labels = body["labels"].as_object()?;
    let is_bad =
        labels.len() > 20 || labels.values().any(|value| value.as_str().unwrap().len() > 256);
    is_bad.then(|| error(400, "invalid_labels"))
}
