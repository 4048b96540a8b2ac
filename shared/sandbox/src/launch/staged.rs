//! A launch that a library starts, from the launcher's side.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::{io, mem};

use tokio::io::AsyncWriteExt;

use super::{Arrived, Plan, Sandbox, Starting, Wiring};
use crate::handoff::{self, Handoff, Record};
use crate::rendezvous::{Rendezvous, Welcome};
use crate::shim::{OWN_PROGRAM, entry};
use crate::{Failure, control};

/// What a library must start in place of the program. The arguments that it appends go to the
/// program, after the launch's own. Its environment and working directory do not.
#[derive(Clone, Debug)]
pub struct Entry {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
}

/// A launch that waits for a library to start its [`Entry`], once. Dropping it leaves nothing
/// behind, and the entry then launches nothing.
pub struct Staged {
    sandbox: Sandbox,
    plan: Plan,
    wiring: Wiring,
    entry: Entry,
    rendezvous: Rendezvous,
    /// A [`Welcome`], as a line.
    welcome: Vec<u8>,
    handoff: Option<Handoff>,
}

impl Staged {
    /// Blocks on the disk.
    pub(super) fn new(sandbox: Sandbox, mut plan: Plan, wiring: Wiring) -> io::Result<Self> {
        let rendezvous = Rendezvous::open()?;
        let (welcome, handoff, args, env);
        if plan.order.rules.is_none() {
            welcome = Welcome::Direct(plan.order.clone().into());
            args = vec![entry::DIRECT.into(), rendezvous.nonce().into()];
            (handoff, env) = (None, Vec::new());
        } else {
            let home = &sandbox.host.node_home;
            welcome = Welcome::Wrapper(mem::take(&mut plan.order.env));
            let record = Record::new(rendezvous.nonce(), plan.order.clone())?;
            let written = Handoff::write(home, &wiring.ours.launch_id, &record)?;
            args = vec![entry::WRAPPER.into(), written.path().into(), record.program().into()];
            (handoff, env) = (Some(written), vec![(entry::HOME_VARIABLE.into(), home.into())]);
        }
        let entry = Entry { program: OWN_PROGRAM.into(), args, env };
        let welcome = control::line(&welcome)?;
        Ok(Self { sandbox, plan, wiring, entry, rendezvous, welcome, handoff })
    }

    pub fn entry(&self) -> Entry {
        self.entry.clone()
    }

    /// Waits until the library's child has started the program. Poll it beside the library's own
    /// start, and drop it if that fails: an entry that refuses its handoff only tells the library.
    pub async fn arrive(self) -> Result<Arrived, Failure> {
        let admitted = tokio::time::timeout(handoff::LIFETIME, self.admit()).await;
        let admitted = admitted.map_err(|_| Failure::setup("its entry never came"))?;
        admitted.map_err(Failure::setup)?.finish().await
    }

    async fn admit(self) -> io::Result<Starting> {
        let Self { sandbox, plan, wiring, rendezvous, welcome, handoff, .. } = self;
        let Wiring { ours, theirs } = wiring;
        let (mut entry, shim) = rendezvous.accept().await?;
        drop(handoff);
        let to_shim = ours.control.as_fd().try_clone_to_owned()?;
        control::send_descriptors(
            &entry,
            &[to_shim, theirs.control, theirs.stderr, theirs.way_out],
        )?;
        // The tree has its owner before the entry can start any of it.
        let starting = sandbox.supervise(shim, plan, ours, Vec::new());
        entry.write_all(&welcome).await?;
        Ok(starting)
    }
}
