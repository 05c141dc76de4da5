//! The `[notifications]` section of the configuration.

use serde::{Deserialize, Serialize};

use super::alarms::AlarmSettings;
use crate::domain::probe::http_url;
use crate::events::{Invalid, ReceiverName};

/// `[notifications]`: who hears of Weir's own alerts, and where the links in messages lead.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct NotificationSettings {
    /// The receivers of Weir's own alerts: an overdue command, a limit that is reached, a long
    /// pause, and a rule that waits for confirmation.
    pub receivers: Vec<ReceiverName>,
    /// The URL at which people reach the console. The default is the address on which the sending
    /// node listens, with its host name in place of `0.0.0.0`.
    pub console_url: Option<String>,
}

impl NotificationSettings {
    pub fn validate(&self, alarms: &AlarmSettings) -> Result<(), Invalid> {
        alarms.check_receivers(&self.receivers)?;
        let url = self.console_url.as_deref().map(http_url).transpose();
        let url = url.map_err(|error| error.at("console_url"))?;
        let has_extras = url.is_some_and(|url| {
            !url.username().is_empty() || url.password().is_some() || url.query().is_some()
        });
        if has_extras {
            return Err(Invalid::new(
                "console_url is shown in every message, so it takes no user, password or query",
            ));
        }
        Ok(())
    }

    /// Returns `console_url` with its scheme, and without a page that was copied along with it.
    pub fn console(&self) -> Option<String> {
        let mut url = http_url(self.console_url.as_deref()?).ok()?;
        url.set_fragment(None);
        Some(url.into())
    }
}
