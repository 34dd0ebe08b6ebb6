//! The check that a fork is another machine, made before it is handed over. Every item must be read
//! and must pass.

use std::collections::BTreeMap;
use std::net::IpAddr;

use bb_box_protocol::api::BoxState;
use bb_box_protocol::model::{Fingerprints, KindAbilities, MarkerState, Taking, Verdict};
use bb_box_protocol::wire::command::Boot;

use crate::records::BoxRecord;

/// Another box on the fork's host, with the address that it last had.
pub struct Neighbour {
    address: IpAddr,
    is_source: bool,
    /// It gave its lease back as it shut down, and gets another address when it starts.
    has_let_go: bool,
}

/// Those of `boxes` whose address the fork could have been given.
pub fn neighbours(
    fork: &BoxRecord,
    boxes: &[BoxRecord],
    kinds: &BTreeMap<String, KindAbilities>,
) -> Vec<Neighbour> {
    let source = fork.label.forked_from.as_ref().map(|origin| &origin.box_id);
    let describe = |other: &BoxRecord| {
        // A box that is going may have given its address up already.
        let is_settled =
            !matches!(other.state, BoxState::Acquiring | BoxState::Releasing | BoxState::Gone);
        let lets_go =
            |kind: &KindAbilities| kind.leases_address && kind.taking != Taking::BySuspending;
        Some(Neighbour {
            address: other.address.filter(|_| is_settled && other.host == fork.host)?,
            is_source: Some(other.id()) == source,
            has_let_go: other.state == BoxState::Stopped
                && other.backend == fork.backend
                && kinds.get(&other.label.kind).is_some_and(lets_go),
        })
    };
    let is_alone = kinds.get(&fork.label.kind).is_some_and(|kind| kind.own_network);
    boxes.iter().filter(|_| !is_alone).filter_map(describe).collect()
}

/// Returns what is wrong. `source` was read at the take.
pub fn problems(boot: &Boot, source: &Fingerprints, others: &[Neighbour]) -> Vec<String> {
    let (reading, status) = (&boot.identity, &boot.identity.status);
    let mut found = Vec::new();
    let mut require =
        |is_met: bool, problem: &str| found.extend((!is_met).then(|| problem.to_owned()));

    require(
        status.boot == Verdict::Reset,
        &format!("its boot said \"{}\", not \"reset\"", status.boot),
    );
    require(!status.pending, "its reset is unfinished");
    require(reading.marker_is_own, "its marker does not name its own network cards");
    require(
        status.marker != MarkerState::Matches && status.marker_box.is_none(),
        "its marker still names a box",
    );
    match &reading.remains {
        Ok(remains) => {
            require(!remains.bb_credentials, "it still holds BB's credentials");
            require(!remains.access_file, "it still holds its source's access file");
            require(!remains.tailnet_node, "it still holds a tailnet node");
            require(
                !remains.raced_by_login,
                "someone was logged in at its console while it still held BB's identity",
            );
        }
        Err(why) => require(false, &format!("its credentials could not be read: {why}")),
    }
    match &reading.fingerprints {
        Ok(own) => {
            require(
                own.machine_id.is_some() && own.machine_id != source.machine_id,
                "it has no machine ID of its own",
            );
            require(
                !own.host_keys.iter().any(|key| source.host_keys.contains(key)),
                "it has its source's SSH host key",
            );
            require(
                source.host_keys.is_empty() || !own.host_keys.is_empty(),
                "it has no SSH host key",
            );
            require(
                own.dhcp_client_id.is_none() || own.dhcp_client_id != source.dhcp_client_id,
                "it has its source's DHCP client ID",
            );
        }
        Err(why) => require(false, &format!("its machine ID and keys could not be read: {why}")),
    }
    match &reading.addresses {
        Ok(held) => {
            require(held.contains(&boot.address), "it does not hold its own address");
            for other in others.iter().filter(|other| held.contains(&other.address)) {
                require(other.has_let_go, "it holds another box's address");
                if other.has_let_go && other.is_source {
                    // The server would also give that address to a fork that asked as its source.
                    require(
                        source.dhcp_client_id.is_some(),
                        "it has its source's last address, and the snapshot does not hold its source's DHCP client ID",
                    );
                    require(
                        reading.fingerprints.as_ref().is_ok_and(|own| own.dhcp_client_id.is_some()),
                        "it has its source's last address, and its own DHCP client ID could not be read",
                    );
                }
            }
        }
        Err(why) => require(false, &format!("its addresses could not be read: {why}")),
    }
    found
}

#[cfg(test)]
mod tests {
    use bb_box_protocol::model::{Digest, IdentityReading, Origin, Remains, ResetStatus};

    use super::*;
    use crate::rules::examples::{facts, fingerprints, snapshot};

    const OWN: [u8; 4] = [10, 0, 0, 3];
    const SOURCE: [u8; 4] = [10, 0, 0, 2];

    fn good_boot() -> Boot {
        let status = ResetStatus {
            version: 10,
            enabled: true,
            boot: Verdict::Reset,
            marker: MarkerState::Incomplete,
            armed: true,
            pending: false,
            marker_box: None,
            source: None,
        };
        let identity = IdentityReading {
            status,
            marker_is_own: true,
            fingerprints: Ok(fingerprints("fork")),
            remains: Ok(Remains {
                bb_credentials: false,
                access_file: false,
                tailnet_node: false,
                raced_by_login: false,
            }),
            addresses: Ok(vec![OWN.into()]),
        };
        Boot {
            identity,
            address: OWN.into(),
            size: crate::rules::examples::SIZE,
            warnings: Vec::new(),
        }
    }

    #[test]
    fn a_fork_may_have_its_sources_last_address_only_if_it_asked_as_itself() {
        let check = |state, kind: KindAbilities, (theirs, own): (bool, bool)| {
            let (mut source, taken) = (facts().subject, snapshot("a").label);
            (source.state, source.address) = (state, Some(OWN.into()));
            let mut fork = facts().subject;
            fork.label.forked_from = Some(Origin {
                box_id: taken.source.id,
                box_name: taken.source.name,
                snapshot_id: taken.id,
                snapshot_name: taken.name,
                taken_at: taken.taken_at,
            });
            let (mut boot, mut read) = (good_boot(), fingerprints("source"));
            read.dhcp_client_id.take_if(|_| !theirs);
            boot.identity.fingerprints.as_mut().unwrap().dhcp_client_id.take_if(|_| !own);
            let others = neighbours(&fork, &[source], &[("linux".to_owned(), kind)].into());
            problems(&boot, &read, &others).join("; ")
        };
        let leases = |taking| KindAbilities { taking, leases_address: true, ..Default::default() };
        let (shuts_down, both) = (|| leases(Taking::WhileStopped), (true, true));

        assert_eq!(check(BoxState::Stopped, shuts_down(), both), "");
        assert!(
            check(BoxState::Stopped, shuts_down(), (false, true))
                .contains("snapshot does not hold")
        );
        assert!(
            check(BoxState::Stopped, shuts_down(), (true, false)).contains("could not be read")
        );
        for (state, kind) in [
            (BoxState::Ready, shuts_down()),
            (BoxState::Stopped, leases(Taking::BySuspending)),
            (BoxState::Stopped, KindAbilities::default()),
        ] {
            assert_eq!(check(state, kind, both), "it holds another box's address");
        }
    }

    #[test]
    fn each_item_refuses_the_fork_alone() {
        let source = [Neighbour { address: SOURCE.into(), is_source: true, has_let_go: false }];
        let check = |boot: &Boot| problems(boot, &fingerprints("source"), &source);
        assert_eq!(check(&good_boot()), [""; 0]);

        type Fault = fn(&mut IdentityReading);
        let faults: [(Fault, &str); 19] = [
            (|read| read.status.boot = Verdict::Kept, "said \"kept\""),
            (|read| read.status.boot = Verdict::Unknown, "said \"unknown\""),
            (|read| read.status.pending = true, "unfinished"),
            (|read| read.marker_is_own = false, "its own network cards"),
            (|read| read.status.marker_box = Some("bx".into()), "names a box"),
            (|read| read.remains.as_mut().unwrap().bb_credentials = true, "BB's credentials"),
            (|read| read.remains.as_mut().unwrap().access_file = true, "access file"),
            (|read| read.remains.as_mut().unwrap().tailnet_node = true, "tailnet"),
            (|read| read.remains.as_mut().unwrap().raced_by_login = true, "console"),
            (|read| read.remains = Err("x".into()), "credentials could not be read"),
            (|read| read.fingerprints.as_mut().unwrap().machine_id = None, "machine ID"),
            (
                |read| read.fingerprints.as_mut().unwrap().machine_id = Some(Digest::of("source")),
                "machine ID",
            ),
            (
                |read| read.fingerprints.as_mut().unwrap().host_keys.push(Digest::of("source")),
                "source's SSH",
            ),
            (|read| read.fingerprints.as_mut().unwrap().host_keys.clear(), "no SSH"),
            (
                |read| {
                    read.fingerprints.as_mut().unwrap().dhcp_client_id = Some(Digest::of("source"))
                },
                "DHCP",
            ),
            (|read| read.fingerprints = Err("x".into()), "keys could not be read"),
            (|read| read.addresses = Ok(Vec::new()), "its own address"),
            (|read| read.addresses.as_mut().unwrap().push(SOURCE.into()), "another box's address"),
            (|read| read.addresses = Err("x".into()), "addresses could not be read"),
        ];
        for (fault, expected) in faults {
            let mut boot = good_boot();
            fault(&mut boot.identity);
            let found = check(&boot);
            assert!(found.len() == 1 && found[0].contains(expected), "{expected}: {found:?}");
        }
    }
}
