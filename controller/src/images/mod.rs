//! The calls about images. Their rules are in `rules::images`, and a build is the saga `build`.

mod refresh;
mod removal;
pub mod scripts;
mod versions;

use anyhow::Result;
use bb_box_protocol::api::{
    BuildView, Finding, Image, ImageView, ListBuilds, ListImages, RemoveImage, SetImage,
    SetProject, ShowImage,
};
use bb_box_protocol::model::{ImageName, Project, ThreadName};
use futures_util::future::join_all;

use crate::hosts::Host;
use crate::records::Records;
use crate::rules::images::Shelf;
use crate::rules::{self, Offer};
use crate::{Caller, Controller};

/// The project that a call is about: its thread's, or else the one that the person gave.
pub fn project_meant(
    caller: &Caller,
    thread: Option<&ThreadName>,
    given: Option<Project>,
    records: &Records,
) -> Result<Option<Project>> {
    let of_thread = caller.thread().or(thread).map(|thread| records.project_of(thread));
    Ok(of_thread.transpose()?.flatten().or(given.filter(|_| caller.thread().is_none())))
}

/// An agent learns nothing of other projects but that their images can be used.
fn view(
    (name, image): (&ImageName, &Image),
    caller: &Caller,
    project: Option<&Project>,
    builds: &[BuildView],
) -> ImageView {
    let is_projects = project.is_some_and(|project| image.projects.contains(project));
    let mut image = image.clone();
    let mut builds: Vec<_> = builds.iter().filter(|build| build.image == *name).cloned().collect();
    if caller.thread().is_some() {
        image.projects.retain(|listed| Some(listed) == project);
        builds.retain(|_| is_projects);
    }
    ImageView { name: name.clone(), image, is_projects, builds }
}

impl Controller {
    fn project_of(&self, caller: &Caller, given: Option<Project>) -> Result<Option<Project>> {
        self.database.read(|records| project_meant(caller, None, given, records))
    }

    pub async fn set_project(&self, SetProject { thread, project }: SetProject) -> Result<()> {
        let is_bbs = |project: &Option<Project>| project.iter().any(|it| !it.is_folder());
        let old = self.database.read(|records| records.project_of(&thread))?;
        if old == project || is_bbs(&old) && !is_bbs(&project) {
            return Ok(());
        }
        self.database.write(|records| records.save_project(&thread, project.as_ref()))
    }

    pub(crate) fn images_for(
        &self,
        caller: &Caller,
        call: ListImages,
        builds: &[BuildView],
    ) -> Result<Vec<ImageView>> {
        let (config, project) = (self.config.current(), self.project_of(caller, call.project)?);
        let views = config.images.iter().map(|image| view(image, caller, project.as_ref(), builds));
        let mut views: Vec<_> = views.collect();
        views.sort_by_key(|view| !view.is_projects);
        Ok(views)
    }

    pub async fn list_images(&self, caller: &Caller, call: ListImages) -> Result<Vec<ImageView>> {
        self.images_for(caller, call, &self.list_builds(ListBuilds {}).await?)
    }

    pub async fn show_image(&self, caller: &Caller, call: ShowImage) -> Result<ImageView> {
        let (config, project) = (self.config.current(), self.project_of(caller, None)?);
        let image = rules::images::find(&config, &call.name)?;
        let builds = self.list_builds(ListBuilds {}).await?;
        Ok(view((&call.name, image), caller, project.as_ref(), &builds))
    }

    pub async fn set_image(&self, caller: &Caller, call: SetImage) -> Result<ImageView> {
        let (name, project) = (call.name.clone(), self.project_of(caller, call.project.clone())?);
        let image = self.config.update(|config| {
            let now = self.now().timestamp();
            let image = rules::images::plan_set(config, caller, project.as_ref(), call, now)?;
            config.put_image(&name, Some(image.clone()));
            Ok(image)
        })?;
        self.hosts.all().iter().for_each(|host| host.ask_for_sweep());
        Ok(view((&name, &image), caller, project.as_ref(), &[]))
    }

    pub async fn remove_image(&self, caller: &Caller, call: RemoveImage) -> Result<ImageView> {
        let project = self.project_of(caller, None)?;
        let image = self.config.update(|config| {
            let image = rules::images::find(config, &call.name)?.clone();
            rules::images::allow_change(caller, project.as_ref(), &call.name, Some(&image))?;
            config.put_image(&call.name, None);
            Ok(image)
        })?;
        self.hosts.all().iter().for_each(|host| host.ask_for_sweep());
        Ok(view((&call.name, &image), caller, project.as_ref(), &[]))
    }

    /// Each open backend that answers, with its slots.
    async fn stocked_offers(&self) -> Result<Vec<Offer>> {
        let config = self.config.current();
        let of_host = async |host: &Host| {
            crate::operations::first_sweep(host).await;
            let mut backends = host.backends();
            backends.retain(|(id, _)| config.has_backend(id));
            join_all(backends.iter().map(|(id, _)| self.offer_for_new_box(host, id))).await
        };
        let hosts = self.hosts.all();
        let answers = join_all(hosts.iter().map(|host| of_host(host))).await;
        let mut offers: Vec<_> = answers.into_iter().flatten().flatten().collect();
        let stock = |records: &Records| offers.iter_mut().try_for_each(|it| it.read_slots(records));
        self.database.read(stock).map(|()| offers)
    }

    /// Each with where it comes in a refresh, if it is due. A standard image that has had no box is
    /// left out, but for each backend's first kind.
    fn survey(&self, offers: &[Offer]) -> Result<Vec<(BuildView, Option<u8>)>> {
        let (config, now) = (&*self.config.current(), self.now().timestamp());
        let (boxes, operations) = self
            .database
            .read(|records| Ok((records.live_boxes()?, records.unfinished_operations()?)))?;
        let mut views = Vec::new();
        for offer in offers {
            let shelf = Shelf { offer, config };
            for (place, (image, kind)) in shelf.contents().into_iter().enumerate() {
                let is_building = operations.iter().filter_map(|it| it.baking()).any(|plan| {
                    (&plan.image, &plan.r#box.kind, &plan.r#box.host, &plan.r#box.backend)
                        == (&image, kind, &offer.host, &offer.backend)
                });
                let is_known = is_building || shelf.slot(&image, kind).is_some();
                if place == 0 || is_known || !image.is_standard() {
                    let rank = rules::images::refresh_rank(shelf, &image, kind, now);
                    let view = shelf.view((&image, kind), &boxes, is_building, now);
                    views.push((view, rank.filter(|_| !is_building)));
                }
            }
        }
        Ok(views)
    }

    pub async fn list_builds(&self, _: ListBuilds) -> Result<Vec<BuildView>> {
        let views = self.survey(&self.stocked_offers().await?)?;
        Ok(views.into_iter().map(|(view, _)| view).collect())
    }

    pub(crate) async fn examine_images(&self) -> Result<Vec<Finding>> {
        let offers = self.stocked_offers().await?;
        let first_use = offers.iter().flat_map(|offer| &offer.slots).map(|slot| slot.since).min();
        let last = self.database.read(|records| records.last_refresh())?;
        let nightly = rules::images::nightly_finding(last, first_use, self.now().timestamp());
        let findings = self.survey(&offers)?.into_iter().flat_map(|(view, _)| view.findings);
        Ok(findings.chain([nightly]).collect())
    }
}
