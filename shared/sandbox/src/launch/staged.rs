//! A launch that a library starts, from the launcher's side.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::{io, mem};

use tokio::io::AsyncWriteExt;

use super::{Channels, Plan, Sandbox, StartedProgram, Starting};
use crate::Failure;
use crate::control::{self, OWN_PROGRAM};
use crate::handoff::{self, Handoff, Record};
use crate::rendezvous::{EntryConfig, Rendezvous};
use crate::shim::entry;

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
    channels: Channels,
    entry: Entry,
    rendezvous: Rendezvous,
    /// The [`EntryConfig`], as a line of JSON.
    entry_config: Vec<u8>,
    handoff: Option<Handoff>,
}

impl Staged {
    /// Blocks on the disk.
    pub(super) fn new(sandbox: Sandbox, mut plan: Plan, channels: Channels) -> io::Result<Self> {
        let rendezvous = Rendezvous::open()?;
        let (entry_config, handoff, args, env);
        if plan.spec.rules.is_none() {
            entry_config = EntryConfig::Direct(plan.spec.clone().into());
            args = vec![entry::DIRECT.into(), rendezvous.nonce().into()];
            (handoff, env) = (None, Vec::new());
        } else {
            let home = &sandbox.host.node_home;
            entry_config = EntryConfig::Wrapper(mem::take(&mut plan.spec.env));
            let record = Record::new(rendezvous.nonce(), plan.spec.clone())?;
            let written = Handoff::write(home, &channels.ours.launch_id, &record)?;
            args = vec![entry::WRAPPER.into(), written.path().into(), record.program().into()];
            (handoff, env) = (Some(written), vec![(entry::HOME_VARIABLE.into(), home.into())]);
        }
        let entry = Entry { program: OWN_PROGRAM.into(), args, env };
        let entry_config = control::json_line(&entry_config)?;
        Ok(Self { sandbox, plan, channels, entry, rendezvous, entry_config, handoff })
    }

    pub fn entry(&self) -> Entry {
        self.entry.clone()
    }

    /// Waits until the library's child has started the program. Poll it beside the library's own
    /// start, and drop it if that fails: an entry that refuses its handoff only tells the library.
    pub async fn wait_started(self) -> Result<StartedProgram, Failure> {
        let admitted = tokio::time::timeout(handoff::LIFETIME, self.admit()).await;
        let admitted = admitted.map_err(|_| Failure::setup("its entry process never connected"))?;
        admitted.map_err(Failure::setup)?.finish().await
    }

    async fn admit(self) -> io::Result<Starting> {
        let Self { sandbox, plan, channels, rendezvous, entry_config, handoff, .. } = self;
        let Channels { ours, theirs } = channels;
        let (mut entry, shim) = rendezvous.accept().await?;
        drop(handoff);
        let to_shim = ours.control.as_fd().try_clone_to_owned()?;
        control::send_descriptors(
            &entry,
            &[to_shim, theirs.control, theirs.stderr, theirs.gateway_socket],
        )?;
        // The tree has its owner before the entry can start any of it.
        let starting = sandbox.supervise(shim, plan, ours, Vec::new());
        entry.write_all(&entry_config).await?;
        Ok(starting)
    }
}
