//! The result of one check.

use serde::Serialize;

use super::fixes::Fixes;

#[derive(Debug, Serialize)]
pub struct Check {
    pub id: &'static str,
    pub ok: bool,
    pub detail: String,
    pub fixes: Option<Fixes>,
}

impl Check {
    pub fn pass(id: &'static str, detail: impl Into<String>) -> Self {
        Self { id, ok: true, detail: detail.into(), fixes: None }
    }

    pub fn fail(id: &'static str, detail: impl Into<String>, fixes: Fixes) -> Self {
        Self { id, ok: false, detail: detail.into(), fixes: Some(fixes) }
    }
}
