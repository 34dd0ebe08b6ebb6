//! Metrics for Prometheus. They come from the records and the links, so a scrape asks no host.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{HostDetails, HostState, ListBoxes, ListHosts, ListSnapshots};
use bb_box_protocol::model::HostName;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::{Caller, Controller};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The encoder does not escape values. These are all checked names, or our own words.
type Labels = Vec<(&'static str, String)>;

/// How long the operations of this controller run took.
pub struct Timings(Family<Labels, Histogram>);

impl Default for Timings {
    fn default() -> Self {
        Self(Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 3.0, 11))))
    }
}

impl Timings {
    pub fn observe(&self, host: &HostName, operation: &str, outcome: &str, time: Duration) {
        let labels = labels(host, [("operation", &operation), ("outcome", &outcome)]);
        self.0.get_or_create(&labels).observe(time.as_secs_f64());
    }
}

fn labels<const N: usize>(host: &HostName, more: [(&'static str, &dyn ToString); N]) -> Labels {
    let more = more.into_iter().map(|(key, value)| (key, value.to_string()));
    [("host", host.to_string())].into_iter().chain(more).collect()
}

impl Controller {
    pub async fn metrics(&self) -> Result<String> {
        let mut registry = Registry::with_prefix("bb_box");
        // Samples with the same labels add up.
        let mut gauge =
            |name: &str, help: &str, samples: &mut dyn Iterator<Item = (Labels, f64)>| {
                let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
                samples.for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
                registry.register(name, help, family);
            };

        let mut hosts = self.list_hosts(ListHosts {}).await?;
        let boxes = self.list_boxes(&Caller::Person, ListBoxes { all: true, thread: None }).await?;
        let snapshots = self
            .list_snapshots(&Caller::Person, ListSnapshots { all: true, ..Default::default() })
            .await?;
        let (sources, operations) = self
            .database
            .read(|records| Ok((records.all_boxes()?, records.unfinished_operations()?)))?;
        hosts.retain(|host| host.state != HostState::Invited);
        let of_hosts = |value: fn(&HostDetails) -> Option<f64>| {
            hosts.iter().filter_map(move |host| Some((labels(&host.name, []), value(host)?)))
        };
        gauge(
            "host_up",
            "Whether the host's agent is linked",
            &mut of_hosts(|host| Some((host.state == HostState::Online).into())),
        );
        gauge(
            "host_round_trip_seconds",
            "The round trip of the host's link",
            &mut of_hosts(|host| Some(host.round_trip_ms? / 1e3)),
        );
        gauge(
            "host_certificate_expiry_timestamp_seconds",
            "When the host's certificate expires",
            &mut of_hosts(|host| Some(host.certificate_expires_at?.as_duration().as_secs_f64())),
        );
        let rooms: Vec<_> = (self.hosts.all().iter())
            .flat_map(|host| {
                let of_backend = |(id, room)| (labels(&host.name, [("backend", &id)]), room);
                host.last_rooms().into_iter().map(of_backend).collect::<Vec<_>>()
            })
            .collect();
        gauge(
            "storage_used_bytes",
            "What a backend's storage held when last asked",
            &mut rooms.iter().map(|(labels, room)| (labels.clone(), room.used.0 as f64)),
        );
        gauge(
            "storage_capacity_bytes",
            "What a backend's storage can hold",
            &mut rooms.iter().map(|(labels, room)| (labels.clone(), room.capacity.0 as f64)),
        );
        gauge(
            "boxes",
            "Boxes that are not released",
            &mut boxes.iter().map(|view| (labels(&view.host, [("state", &view.state)]), 1.0)),
        );
        let host_of: std::collections::BTreeMap<_, _> =
            sources.iter().map(|record| (record.id(), &record.host)).collect();
        gauge(
            "snapshots",
            "Snapshots, with undos",
            &mut snapshots.iter().filter_map(|view| {
                Some((labels(host_of.get(&view.box_id)?, [("state", &view.state)]), 1.0))
            }),
        );
        gauge(
            "unfinished_operations",
            "Operations that run, wait for their host, or are held by a step that keeps failing",
            &mut operations.iter().map(|operation| {
                (labels(&operation.host, [("held", &operation.pending.stuck.is_some())]), 1.0)
            }),
        );
        let help = "How long operations took, since the controller started";
        registry.register("operation_duration_seconds", help, self.timings.0.clone());

        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)?;
        Ok(text)
    }
}
