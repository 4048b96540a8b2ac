//! Shares a session with other users, and holds them to what they were given.

use outrigger_chat::Caller;
use outrigger_manifest::Provider;
use outrigger_wire::v1::command::Kind;
use outrigger_wire::v1::{Guest, MachineRole, MutateRequest, ShareRequest};
use outrigger_wire::{Code, Error, Operation, limits};

use super::requests::Handled;
use super::{Driver, ROOT};
use crate::no_such_session;

const OPERATION: Operation = Operation::Mutate;

impl Driver {
    pub(super) async fn share(&mut self, request: ShareRequest) -> Handled<Vec<Guest>> {
        let guests = match self.guests_after(&request) {
            Ok(guests) => guests,
            Err(error) => return Ok(Err(error)),
        };
        if request.remove || !request.may_steer {
            self.nodes.iter_mut().for_each(|node| node.chat.drop_input_of(&request.user));
        }
        // A guest who is removed must be sent nothing more, even if the store is slow.
        self.state.guests.set(self.claim.root, &guests);
        self.nodes[ROOT].chat.set_guests(guests.clone());
        self.settle().await?;
        Ok(Ok(guests))
    }

    fn guests_after(&self, request: &ShareRequest) -> Result<Vec<Guest>, Error> {
        let ShareRequest { user, may_steer, remove, .. } = request;
        let head = self.nodes[ROOT].chat.head();
        let mut guests = head.guests.clone();
        guests.retain(|guest| guest.user != *user);
        if user.is_empty() || (*remove && head.guest(user).is_some()) {
            return Ok(guests);
        }
        if *remove {
            let message = format!("The session is not shared with `{user:.63}`.");
            return Err(OPERATION.error(Code::NotFound, message));
        }
        let network = &self.state.network;
        let is_known = network.known_machines()?.iter().any(|machine| {
            machine.user == *user && !machine.revoked && machine.role() != MachineRole::Worker
        });
        if !is_known || *user == network.me().user {
            let message = format!(
                "`{user:.63}` is not another user of the mesh. `outrigger machines` lists them."
            );
            return Err(OPERATION.error(Code::NotFound, message));
        }
        if guests.len() >= limits::GUESTS {
            return Err(OPERATION.error(Code::LimitExceeded, "A session may have 64 guests."));
        }
        if *may_steer {
            self.check_steerable(ROOT)?;
        }
        guests.push(Guest { user: user.clone(), may_steer: *may_steer });
        Ok(guests)
    }

    fn check_steerable(&self, index: usize) -> Result<(), Error> {
        if !matches!(self.nodes[index].plan.definition.model.provider, Ok(Provider::Acp)) {
            return Ok(());
        }
        let message = "This agent makes some calls without asking, so a guest can only watch it.";
        Err(OPERATION.error(Code::Unsupported, message))
    }

    /// Checks a guest's command against the guests as they are now.
    pub(super) fn check_steering(
        &self,
        index: usize,
        caller: &Caller,
        request: &MutateRequest,
    ) -> Result<(), Error> {
        let kind = request.command.as_ref().and_then(|command| command.kind.as_ref());
        match (self.nodes[ROOT].chat.head().guest(&caller.user), kind) {
            _ if !caller.is_guest => Ok(()),
            (None, _) => Err(no_such_session(OPERATION)),
            (_, Some(Kind::Detach(_) | Kind::OpenSubagent(_))) => Ok(()),
            (Some(guest), _) if guest.may_steer => self.check_steerable(index),
            _ => {
                let user = &self.state.network.me().user;
                let message =
                    format!("You only watch this session. `{user}` can let you steer it.");
                Err(OPERATION.error(Code::Unauthorized, message))
            }
        }
    }
}
