//! What size a box gets.

use bb_box_protocol::api::{BoxState, ResizePlan, SizeRequest};
use bb_box_protocol::model::{Bytes, Failure, Size};

use super::{Facts, Offer, require_guest};
use crate::config::Config;

const SMALLEST: Size = Size { cores: 1, memory_mib: 128, disk_gib: 1 };

/// The kind's default, or as much of that as the host has.
pub fn default_on(offer: &Offer, config: &Config, kind: &str) -> Size {
    rounded_up(config.preset(kind, None).within(offer.abilities.largest), offer)
}

/// Where a provider has fixed sizes, the smallest that holds this one.
fn rounded_up(size: Size, offer: &Offer) -> Size {
    let mut fixed = offer.abilities.sizing.fixed.iter().copied();
    fixed.find(|fixed| size.within(*fixed) == size).unwrap_or(size)
}

/// What the request leaves out stays as in `base`, and a preset leaves the disk out. What it asks for
/// must fit the kind and the host.
pub fn resolve(
    request: &SizeRequest,
    base: Size,
    offer: &Offer,
    config: &Config,
    kind: &str,
) -> Result<Size, Failure> {
    let preset = request.preset.map(|preset| config.preset(kind, Some(preset)));
    let (preset_cores, preset_memory) = preset.map(|size| (size.cores, size.memory_mib)).unzip();
    let most = config.largest(kind).within(offer.abilities.largest);
    let pick = |asked: Option<u32>,
                base: u32,
                least: u32,
                most: u32,
                what: &str,
                show: fn(u32) -> String| match asked {
        Some(asked) if !(least..=most).contains(&asked) => Err(Failure::refused(
            format!(
                "a box on the host {} can have {} to {} {what}, not {}",
                offer.host,
                show(least),
                show(most),
                show(asked)
            ),
            "Ask for a size in that range. The host and `bb-box kind set` set the largest.",
        )),
        _ => Ok(asked.unwrap_or(base)),
    };
    let (mib, gib) = (
        |count: u32| Bytes::mib(count.into()).to_string(),
        |count: u32| Bytes::gib(count.into()).to_string(),
    );
    // A fixed size's disk comes with it, and must not keep the box from a smaller one.
    let base = Size {
        disk_gib: if offer.abilities.sizing.fixed.is_empty() {
            base.disk_gib
        } else {
            SMALLEST.disk_gib
        },
        ..base
    };
    let size = Size {
        cores: pick(
            request.cores.or(preset_cores),
            base.cores,
            SMALLEST.cores,
            most.cores,
            "cores",
            |count| count.to_string(),
        )?,
        memory_mib: pick(
            request.memory_mib.or(preset_memory),
            base.memory_mib,
            SMALLEST.memory_mib,
            most.memory_mib,
            "of memory",
            mib,
        )?,
        disk_gib: pick(
            request.disk_gib,
            base.disk_gib,
            SMALLEST.disk_gib,
            most.disk_gib,
            "of disk",
            gib,
        )?,
    };
    Ok(rounded_up(size, offer))
}

pub fn plan_resize(facts: &Facts, request: &SizeRequest) -> Result<ResizePlan, Failure> {
    require_guest(&facts.subject)?;
    if *request == SizeRequest::default() {
        return Err(Failure::usage(
            "no new size was given",
            "Give --size, --cores, --memory-gib or --disk-gib.",
        ));
    }
    let (name, from) = (&facts.subject.label.name, facts.subject.label.size);
    let to = resolve(request, from, &facts.offer, &facts.config, &facts.subject.label.kind)?;
    if facts.offer.abilities.sizing.changes_only_while_stopped
        && facts.subject.state != BoxState::Stopped
        && to != from
    {
        return Err(Failure::refused(
            format!("a box on {} can be resized only while it is stopped", facts.offer.backend),
            format!("Stop it first with `bb-box stop {}`.", facts.subject.argument()),
        ));
    }
    if let Some(used) =
        facts.usage.disk.filter(|used| to.disk() < from.disk() && *used >= to.disk())
    {
        return Err(Failure::refused(
            format!("{name} holds {used}, which does not fit in {}", to.disk()),
            "Delete files in the box first.",
        ));
    }
    if let Some(used) =
        facts.usage.memory.filter(|used| to.memory() < from.memory() && *used >= to.memory())
    {
        let message = format!(
            "{name} uses {used} of memory, so a limit of {} would end its processes",
            to.memory()
        );
        return Err(Failure::refused(
            message,
            format!("Stop it first with `bb-box stop {}`.", facts.subject.argument()),
        ));
    }
    Ok(ResizePlan { from, to })
}

#[cfg(test)]
mod tests {
    use bb_box_protocol::api::Preset;

    use super::*;
    use crate::rules::examples;

    #[test]
    fn the_default_shrinks_to_a_small_host_but_a_request_does_not() {
        let mut offer = examples::offer();
        offer.abilities.largest = Size { cores: 1, memory_mib: 2048, disk_gib: 256 };
        let base = default_on(&offer, &Config::default(), "linux");
        assert_eq!(base, Size { cores: 1, memory_mib: 2048, disk_gib: 32 });

        let refusal = resolve(
            &SizeRequest { preset: Some(Preset::Medium), ..Default::default() },
            base,
            &offer,
            &Config::default(),
            "linux",
        )
        .unwrap_err();
        assert_eq!(refusal.message, "a box on the host local can have 1 to 1 cores, not 4");
    }

    #[test]
    fn a_box_is_not_shrunk_below_what_it_uses() {
        let mut facts = examples::facts();
        facts.usage.disk = Some(Bytes::gib(3));
        facts.usage.memory = Some(Bytes::gib(1));
        let resize = |memory_mib, disk_gib| {
            plan_resize(&facts, &SizeRequest { memory_mib, disk_gib, ..Default::default() })
        };
        assert!(resize(None, Some(2)).unwrap_err().message.contains("holds 3 GiB"));
        assert!(resize(Some(512), None).unwrap_err().message.contains("uses 1 GiB"));
        assert_eq!(
            resize(Some(2048), Some(4)).unwrap().to,
            Size { cores: 2, memory_mib: 2048, disk_gib: 4 }
        );
    }
}
