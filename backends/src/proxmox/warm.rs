//! Guests cloned ahead from the template, which have never run. A new box takes one in place of
//! waiting for a copy.

use anyhow::Result;

use super::Site;
use super::clones::Origin;
use super::config::Guest;
use super::labels::{self, Marks, Role, WARM_TAG};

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

    fn warm_guests(&self, build: &str) -> Result<Vec<Guest>> {
        let mut guests =
            self.guests_that(|role| matches!(role, Role::Warm(own) if own == build))?;
        guests.retain(|guest| guest.has_tag(WARM_TAG) && guest.lock().is_none());
        Ok(guests)
    }

    async fn fill(&self) -> Result<()> {
        let _filling = self.queue(format!("filling {:?}", self.flavor)).lock_owned().await;
        self.tasks.until_inherited_end(|task| task.is_clone()).await?;
        let template = self.template().ok();
        let wanted =
            template.as_ref().map_or(Ok(Vec::new()), |(build, _)| self.warm_guests(build))?;
        let stays = |guest: &Guest| {
            wanted.iter().take(self.settings.warm).any(|own| own.vmid == guest.vmid)
        };
        for guest in self.guests_that(|role| matches!(role, Role::Warm(_)))? {
            if !stays(&guest) {
                self.remove(&guest).await?;
            }
        }
        let Some((build, guest)) = template else { return Ok(()) };
        let origin = Origin { guest, snapshot: None };
        while self.warm_guests(&build)?.len() < self.settings.warm {
            let marks = |vmid| Ok(labels::of_warm(&self.install, &build, vmid));
            let guest = self.clone_guest(&origin, marks).await?;
            self.set(&guest, self.disarming(&guest, marks(guest.vmid)?)?).await?;
        }
        Ok(())
    }

    /// Gives one of them its new description, which makes it that box's.
    pub(super) async fn claim_warm(
        &self,
        build: &str,
        marks: impl Fn(u32) -> Result<Marks>,
    ) -> Result<Option<Guest>> {
        for guest in self.warm_guests(build)? {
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
