//! The configuration as callers see it.

use anyhow::Result;
use bb_box_protocol::api::{BackendView, BoxState, ConfigView, KindView, OptionView, ShowConfig};
use bb_box_protocol::model::{BackendId, Failure, HostName, Owner};

use super::{
    BACKEND_ENABLED, BACKEND_LABEL, DEFAULT_KIND, KIND_ENABLED, SPARES, Setting, document,
};
use crate::Controller;
use crate::records::BoxRecord;

impl Controller {
    pub async fn show_config(&self, _: ShowConfig) -> Result<ConfigView> {
        let (config, hosts) = (self.config.current(), self.hosts.all());
        let boxes = self.database.read(|records| records.live_boxes_of(&Owner::Spare))?;
        let option = |(option, scope): (Setting, String)| OptionView {
            key: option.key_in(&scope),
            value: config.value(&option, &scope),
            default: config.default_value(&option, &scope),
            range: option.range(),
            about: option.about.to_owned(),
        };
        let is_ready_spare = |record: &&BoxRecord| {
            record.state == BoxState::Ready
                && record.label.image.as_ref().is_none_or(|image| image.name.is_standard())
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
        let problem_on = |name: &HostName, id: &BackendId| match self.hosts.if_online(name) {
            Some(host) => host.abilities(id).err(),
            None => Some(Failure::later(
                format!("no agent is connected to run {id}"),
                "Start the host's agent.",
            )),
        };
        let backend = |id: &BackendId| BackendView {
            id: id.clone(),
            r#type: id.type_name().to_owned(),
            label: config.get(&BACKEND_LABEL, id.as_str()),
            added: config.has_backend(id),
            enabled: config.has_backend(id) && config.get(&BACKEND_ENABLED, id.as_str()),
            hosts: hosts
                .iter()
                .filter(|host| host.abilities(id).is_ok())
                .map(|host| host.name.clone())
                .collect(),
            problems: config
                .hosts_of(id)
                .chain(hosts.iter().filter(|host| host.runs(id)).map(|host| &host.name))
                .filter_map(|name| Some((name.clone(), problem_on(name, id)?)))
                .collect(),
        };
        Ok(ConfigView {
            document: document::write(&config),
            options: config.settings().into_iter().map(option).collect(),
            kinds: config.kinds().into_iter().map(kind).collect(),
            backends: config.offered.keys().map(backend).collect(),
            types: config.types.values().cloned().collect(),
        })
    }
}
