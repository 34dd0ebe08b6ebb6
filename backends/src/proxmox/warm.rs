//! Guests cloned ahead from the template, which have never run. A new box takes one in place of
//! waiting for a copy.

use anyhow::Result;

use super::Site;
use super::clones::Origin;
use super::config::Guest;
use super::labels::{self, Marks, Role, WARM_TAG};
use super::template::Template;

impl Site {
    /// Never returns.
    pub(super) async fn keep_warm(&self) {
        loop {
            if let Err(error) = self.fill().await {
                tracing::warn!("could not keep guests warm: {error:#}");
            }
            self.wants_warm_guests.notified().await;
        }
    }

    fn warm_guests(&self, template: &Template) -> Result<Vec<Guest>> {
        let role = Role::Warm(template.making.stamp());
        let mut guests = self.guests_that(|own| *own == role)?;
        guests.retain(|guest| guest.has_tag(WARM_TAG) && guest.lock().is_none());
        Ok(guests)
    }

    async fn fill(&self) -> Result<()> {
        let _filling = self.queue(format!("filling {:?}", self.flavor)).lock_owned().await;
        self.tasks.until_inherited_end(|task| task.is_clone()).await?;
        loop {
            let found = self.template_to_clone().await;
            let mut wanted =
                found.as_ref().map_or(Ok(Vec::new()), |(it, _)| self.warm_guests(it))?;
            wanted.truncate(self.settings.warm);
            for guest in self.guests_that(|role| matches!(role, Role::Warm(_)))? {
                if wanted.iter().all(|own| own.vmid != guest.vmid) {
                    self.remove(&guest).await?;
                }
            }
            if wanted.len() == self.settings.warm {
                return Ok(());
            }
            let (Template { making, guest }, _place) = found?;
            let marks = |vmid| Ok(labels::of_warm(&self.install, &making.stamp(), vmid));
            let guest = self.clone_guest(&Origin { guest, snapshot: None }, None, marks).await?;
            self.set(&guest, self.disarming(&guest, marks(guest.vmid)?)?).await?;
        }
    }

    /// Gives one of them its new description, which makes it that box's.
    pub(super) async fn claim_warm(
        &self,
        template: &Template,
        marks: impl Fn(u32) -> Result<Marks>,
    ) -> Result<Option<Guest>> {
        for guest in self.warm_guests(template)? {
            if let Ok(Some(turn)) = self.turn_if_any(&guest).await {
                let description =
                    super::api::parameter("description", marks(guest.vmid)?.description);
                let claimed = self.set(&turn.guest, vec![description]).await?;
                self.wants_warm_guests.notify_one();
                return Ok(Some(claimed));
            }
        }
        Ok(None)
    }
}
