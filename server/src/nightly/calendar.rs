//! When a schedule is due. A time that a clock change skips fires right after the change, and one
//! that it repeats fires once.

use croner::Cron;
use gpulane_model::FieldError;
use gpulane_model::nightly::Schedule;
use jiff::Timestamp;
use jiff::tz::TimeZone;

const CRON_BYTES: usize = 200;
/// The start of 2026.
const SOME_TIME_MS: u64 = 1_767_225_600_000;

pub(crate) struct Calendar {
    cron: Option<Cron>,
    zone: TimeZone,
}

impl Calendar {
    pub fn of(schedule: &Schedule) -> Result<Self, FieldError> {
        let zone = TimeZone::get(schedule.time_zone.trim()).map_err(|_| {
            FieldError::new("is not a known time zone; write it like America/New_York or UTC")
                .in_key("time_zone")
        })?;
        let refuse = |cause: String| {
            FieldError::new(format!("{cause}; write it like `30 2 * * *`")).in_key("cron")
        };
        let parse = |text: &String| match text.len() <= CRON_BYTES && text.is_ascii() {
            // The library would take a seventh for years, after which it silently stops firing.
            true if !text.starts_with('@') && !matches!(text.split_whitespace().count(), 5 | 6) => {
                Err(refuse("needs five fields, or six with seconds first".to_owned()))
            }
            true => text.parse::<Cron>().map_err(|error| refuse(error.to_string())),
            false => Err(refuse(format!("is not ASCII, or is over {CRON_BYTES} bytes"))),
        };
        let calendar = Self { cron: schedule.cron.as_ref().map(parse).transpose()?, zone };
        match calendar.cron.is_some() && calendar.next_after(SOME_TIME_MS).is_none() {
            true => Err(refuse("that time never comes".to_owned())),
            false => Ok(calendar),
        }
    }

    pub fn next_after(&self, time_ms: u64) -> Option<u64> {
        let second = Timestamp::from_millisecond((time_ms - time_ms % 1000) as i64).ok()?;
        let local = second.to_zoned_datetime(self.zone.clone());
        let next = self.cron.as_ref()?.find_next_occurrence(&local, false).ok()?;
        next.timestamp().as_millisecond().try_into().ok()
    }
}
