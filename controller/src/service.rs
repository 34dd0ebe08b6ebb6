//! The controller as a systemd service with a user of its own. That user cannot enter the person's
//! home, so the controller's files move out, and the home keeps a login. All this runs as root.
//!
//! While the home has that login, the service's copy of the files is the one that counts. Each move
//! writes or removes the login once its copy is on disk, so it can be cut off and repeated.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use bb_box_protocol::api::{ClientFile, LOCAL_HOST};
use bb_box_protocol::host::daemon::Daemon;
use bb_box_protocol::host::enrol::Enrolment;
use bb_box_protocol::host::home::{Home, create_private_folder, if_present};
use bb_box_protocol::host::service::{Service, run};
use bb_box_protocol::host::stored;
use bb_box_protocol::host::token::{Login, Token};
use bb_box_protocol::model::Failure;

const UNIT: &str = include_str!("../../packaging/services/controller.service");

/// Where systemd keeps the state of a service whose user it makes.
fn home_of(service: &Service) -> Result<Home> {
    Home::at(&Path::new("/var/lib/private").join(&service.name))
}

fn login_of(home: &Home) -> Result<Option<Token>> {
    let login: Option<Login> = stored::load(&home.login_file())?;
    Ok(login.filter(|login| login.is_own_service).map(|login| login.token))
}

pub fn of(home: &Home) -> Result<Service> {
    let token = login_of(home)?.context("the controller of this home is not a service")?;
    Ok(Service::of(Daemon::Controller, &token.install))
}

pub fn install(home: &Home) -> Result<()> {
    let token = login_of(home)?.map_or_else(|| move_out(home), Ok)?;
    let service = Service::of(Daemon::Controller, &token.install);
    let user = format!("bb-box-{}", token.install);
    let program = std::env::current_exe()?;
    service.define(
        UNIT,
        &[("PROGRAM", &program), ("NAME", service.name.as_ref()), ("USER", user.as_ref())],
    )?;
    service.enable()?;
    service.stop()?;
    service.start()
}

fn move_out(home: &Home) -> Result<Token> {
    let missing = || Failure::refused("the home has no controller", "Run `bb-box up` first.");
    let own: Enrolment = stored::load(&home.local_enrolment())?.ok_or_else(missing)?;
    let client: ClientFile = stored::load(&home.client_file())?.ok_or_else(missing)?;
    let service = Service::of(Daemon::Controller, &own.install);
    if service.is_installed() {
        let message = format!("this home is a copy of an install that runs as {}", service.name);
        return Err(Failure::refused(message, "Use the home that installed it.").into());
    }
    Daemon::Controller.stop(home)?;
    let _no_other_starts = Daemon::Controller.claim(home)?;
    copy(home, &home_of(&service)?)?;
    let token = Token {
        authority: own.credentials.pin()?,
        install: own.install,
        controller: own.controller,
        name: LOCAL_HOST.parse()?,
        secret: client.credential,
    };
    stored::save(&home.login_file(), &Login { token: token.clone(), is_own_service: true })?;
    let owner = home.path().metadata()?;
    std::os::unix::fs::lchown(home.login_file(), Some(owner.uid()), Some(owner.gid()))?;
    home.remove_controller_files()?;
    Ok(token)
}

pub fn uninstall(home: &Home) -> Result<()> {
    let service = of(home)?;
    let own = home_of(&service)?;
    service.remove()?;
    if own.controller().exists() {
        copy(&own, home)?;
    }
    fs::remove_file(home.login_file())?;
    fs::File::open(home.path())?.sync_all()?;
    if_present(fs::remove_dir_all(own.path()))?;
    if_present(fs::remove_file(Path::new("/var/lib").join(&service.name)))?;
    Ok(())
}

/// The copies belong to the owner of the folder that they go to.
fn copy(from: &Home, to: &Home) -> Result<()> {
    create_private_folder(to.path())?;
    to.remove_controller_files()?;
    let text = |path: &Path| path.to_str().map(str::to_owned).context("the path is not UTF-8");
    let folder = text(to.path())?;
    for file in from.controller_files()? {
        run("cp", &["--archive", &text(&file)?, &folder])?;
    }
    for file in to.controller_files()? {
        run("chown", &["--recursive", "--reference", &folder, &text(&file)?])?;
    }
    run("sync", &["--file-system", &folder])
}
