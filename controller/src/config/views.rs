//! The configuration as callers see it.

use anyhow::Result;
use bb_box_protocol::api::{BackendView, BoxState, ConfigView, KindView, OptionView, ShowConfig};
use bb_box_protocol::model::{BackendId, Owner};

use super::{
    BACKEND_ENABLED, BACKEND_LABEL, DEFAULT_KIND, KIND_ENABLED, SPARES, Setting, document,
};
use crate::Controller;
use crate::records::BoxRecord;

impl Controller {
    pub async fn show_config(&self, _: ShowConfig) -> Result<ConfigView> {
        let (config, hosts) = (self.config.current(), self.hosts.all());
        let boxes = self.database.read(|records| records.live_boxes())?;
        let option = |(option, scope): (&Setting, &str)| OptionView {
            key: option.key_in(scope),
            value: config.value(option, scope),
            default: option.default_value(),
            range: option.range(),
            about: option.about.to_owned(),
        };
        let is_ready_spare = |record: &&BoxRecord| {
            record.label.owner == Owner::Spare && record.state == BoxState::Ready
        };
        let kind = |id: &str| KindView {
            id: id.to_owned(),
            enabled: config.get(&KIND_ENABLED, id),
            is_default: config.get::<String>(&DEFAULT_KIND, "") == id,
            size: config.preset(id, None),
            spares: config.get(&SPARES, id),
            spares_ready: boxes
                .iter()
                .filter(is_ready_spare)
                .map(|record| u32::from(record.label.kind == id))
                .sum(),
            backends: config
                .backends()
                .filter(|backend| config.offered[backend].contains(id))
                .cloned()
                .collect(),
        };
        let backend = |id: &BackendId| BackendView {
            id: id.clone(),
            r#type: document::type_of(id).to_owned(),
            label: config.get(&BACKEND_LABEL, id.as_str()),
            added: config.has_backend(id),
            enabled: config.has_backend(id) && config.get(&BACKEND_ENABLED, id.as_str()),
            hosts: hosts
                .iter()
                .filter(|host| host.abilities(id).is_ok())
                .map(|host| host.name.clone())
                .collect(),
        };
        Ok(ConfigView {
            document: document::write(&config),
            options: config.settings().into_iter().map(option).collect(),
            kinds: config.kinds().into_iter().map(kind).collect(),
            backends: config.offered.keys().map(backend).collect(),
        })
    }
}
