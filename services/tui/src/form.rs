//! Asks for the parameters that a launch lacks, one at a time.

use outrigger_manifest::{Field, FieldKind, Inputs};
use outrigger_viewer::launch::ExecutorChoice;
use ratatui::style::Stylize;

use crate::error::Result;
use crate::prompt::{Choice, Prompt};
use crate::screen::Screen;

pub struct ParameterForm {
    pub title: String,
    pub fields: Vec<Field>,
    /// What the picker offers for an `executor` parameter.
    pub choices: Vec<ExecutorChoice>,
}

impl ParameterForm {
    /// Adds the answers to `inputs`, and gives the flags that say the same.
    pub async fn ask(&self, inputs: &mut Inputs) -> Result<Vec<String>> {
        let mut executors = Vec::from_iter(&self.choices);
        executors.sort_by_key(|choice| !choice.is_machine());
        let mut screen = Screen::open()?;
        let mut flags = Vec::new();
        for (number, Field { name, description, kind, .. }) in (1..).zip(&self.fields) {
            let prompt = Prompt {
                title: &self.title,
                position: format!("{number} of {}", self.fields.len()),
                name,
                description: description.as_deref().unwrap_or_default(),
                ..Default::default()
            };
            if matches!(kind, FieldKind::Executor(_)) {
                let choices = executors.iter().copied().map(choice).collect();
                let chosen = executors[Prompt { choices, ..prompt }.choose(&mut screen).await?];
                inputs.selections.insert(name.clone(), chosen.selection.clone());
                flags.push(format!("--executor {name}={}", chosen.flag_value()));
            } else {
                inputs.values.insert(name.clone(), prompt.text(&mut screen, "").await?);
                flags.push(format!("--param {name}=…"));
            }
        }
        Ok(flags)
    }
}

fn choice(executor: &ExecutorChoice) -> Choice {
    let kind = if executor.is_machine() { "machine" } else { "trust profile" };
    let label = vec![format!("{kind:15}").dim(), executor.label.clone().into()].into();
    Choice { label, name: executor.label.clone() }
}
