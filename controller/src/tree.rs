//! The family of a box, laid out for drawing: each snapshot under its nearest ancestor that remains.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use bb_box_protocol::api::{BoxState, ShowTree, TreeNode};
use bb_box_protocol::model::{BoxId, SnapshotId};

use crate::records::{BoxRecord, Mirror, SnapshotRecord};
use crate::{Caller, Controller};

/// A snapshot, or a box as it is now.
#[derive(Clone, Copy)]
struct Member<'a> {
    source: &'a BoxRecord,
    snapshot: Option<&'a SnapshotRecord>,
    parent: Option<&'a SnapshotId>,
}

/// The box that a line of forks began with. `None` if one in the line is forgotten.
fn founder<'a>(record: &'a BoxRecord, mirror: &'a Mirror) -> Option<&'a BoxId> {
    let source = |fork: &&'a BoxRecord| {
        mirror.boxes.get(fork.label.forked_from.as_ref()?.box_id.as_str()).map(AsRef::as_ref)
    };
    // Bounded, as labels come from hosts and could form a ring.
    let first = std::iter::successors(Some(record), source).take(mirror.boxes.len()).last()?;
    first.label.forked_from.is_none().then(|| first.id())
}

/// Those of the boxes that may share an ancestor with this one.
fn members<'a>(caller: &Caller, of: &BoxRecord, mirror: &'a Mirror) -> Vec<Member<'a>> {
    let own = founder(of, mirror);
    let may_be_kin =
        |other| own.is_none_or(|own| founder(other, mirror).is_none_or(|it| it == own));
    let kin: BTreeMap<&BoxId, &BoxRecord> = (mirror.boxes.values().map(AsRef::as_ref))
        .filter(|record: &&BoxRecord| caller.sees_box(record) && may_be_kin(*record))
        .map(|record| (record.id(), record))
        .collect();
    let mut snapshots: Vec<_> = (mirror.snapshots.values())
        .filter_map(|snapshot| Some((*kin.get(&snapshot.label.source.id)?, &**snapshot)))
        .filter(|(source, snapshot)| snapshot.exists() && caller.sees_snapshot(source, snapshot))
        .collect();
    snapshots.sort_by_key(|(_, snapshot)| snapshot.label.taken_at);
    let shown: BTreeSet<_> = snapshots.iter().map(|(_, snapshot)| snapshot.id()).collect();
    let newest: BTreeMap<_, _> =
        snapshots.iter().map(|(source, snapshot)| (source.id(), snapshot.id())).collect();

    let member = |source: &'a BoxRecord, snapshot: Option<&'a SnapshotRecord>| {
        let lineage = snapshot.map_or(&source.lineage, |snapshot| &snapshot.label.lineage);
        // Rebuilt records do not know where a box goes on from.
        let guess = newest.get(source.id()).filter(|_| snapshot.is_none() && lineage.is_empty());
        let origin = source.label.forked_from.as_ref().filter(|_| lineage.is_empty());
        let ancestors = lineage.iter().chain(guess.copied());
        let parent =
            ancestors.chain(origin.map(|it| &it.snapshot_id)).find(|id| shown.contains(id));
        Member { source, snapshot, parent }
    };
    let mut boxes: Vec<_> = kin.values().copied().collect();
    boxes.retain(|record| record.state != BoxState::Released);
    boxes.sort_by_key(|record| record.label.created_at);
    let taken = snapshots.iter().map(|(source, snapshot)| member(source, Some(snapshot)));
    taken.chain(boxes.into_iter().map(|record| member(record, None))).collect()
}

/// Each with its column, and whether it begins a side line.
fn lay_out<'a>(members: &[Member<'a>], of: &BoxId) -> Vec<(Member<'a>, u32, bool)> {
    let mut children = BTreeMap::<_, Vec<Member>>::new();
    members.iter().for_each(|member| children.entry(member.parent).or_default().push(*member));
    let mut rows = Vec::new();
    for root in children.remove(&None).unwrap_or_default() {
        let (mut family, mut stack) = (Vec::new(), vec![(root, 0, false)]);
        while let Some(row @ (Member { source, snapshot, .. }, column, _)) = stack.pop() {
            family.push(row);
            let own = snapshot.and_then(|snapshot| children.remove(&Some(snapshot.id())));
            let mut own = own.unwrap_or_default();
            // The way to the box's present state is drawn straight, and last.
            own.sort_by_key(|child| {
                let leads_on = child.snapshot.is_none_or(|it| source.lineage.contains(it.id()));
                (child.source.id() == source.id(), leads_on)
            });
            stack.extend(own.pop().map(|child| (child, column, false)));
            stack.extend(own.into_iter().rev().map(|child| (child, column + 1, true)));
        }
        if family.iter().any(|(member, ..)| member.source.id() == of) {
            rows.extend(family);
        }
    }
    rows
}

impl Controller {
    pub async fn show_tree(&self, caller: &Caller, call: ShowTree) -> Result<Vec<TreeNode>> {
        let record = self.database.read(|records| caller.find_box(&call.r#box, None, records))?;
        let mirror = self.database.mirror()?;
        let node = |(Member { source, snapshot, parent }, column, branches)| TreeNode {
            r#box: source.label.name.clone(),
            box_id: source.id().clone(),
            snapshot: snapshot.map(|snapshot| {
                let mut view = self.snapshot_view(snapshot, source);
                view.thread = caller.censor_thread(view.thread.take());
                view
            }),
            parent: parent.cloned(),
            column,
            branches,
        };
        Ok(lay_out(&members(caller, &record, &mirror), record.id()).into_iter().map(node).collect())
    }
}
