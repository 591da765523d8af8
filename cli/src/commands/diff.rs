use std::io::{self, BufWriter, Write};

use anyhow::Result;
use gpulane_model::{Arch, ArchComparison, Cell, Change, DiffQuery, Difference};

use crate::backend::{Backend, RunChoice};
use crate::comparing::{change_list, print_json, side_words};
use crate::exit::{BadInput, Exit};
use crate::report::{table, text};
use crate::settings::Settings;

/// Show what changed: against a run's baseline, or between two runs, variants or architectures
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  gpulane diff                          the last run against its baseline
  gpulane diff 6 9                      run 9 against run 6
  gpulane diff 9:sm_90 9:gfx942         two architectures of one run
  gpulane diff --variants own,vendor    the last run of each variant")]
pub struct Args {
    /// One run, or the earlier and then the later
    #[arg(value_name = "RUN[:ARCH]", num_args = 0..=2)]
    runs: Vec<Pick>,

    /// Two variants; the one without a label is written as nothing, as in `,vendor`
    #[arg(long, value_name = "A,B", value_delimiter = ',', conflicts_with = "runs")]
    variants: Vec<String>,

    /// The suite of those variants [default: that of B's last run]
    #[arg(long, value_name = "NAME", requires = "variants")]
    suite: Option<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Clone, Copy)]
struct Pick(RunChoice, Option<Arch>);

impl std::str::FromStr for Pick {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (run, arch) =
            text.split_once(':').map_or((text, None), |(run, arch)| (run, Some(arch)));
        let arch = arch.map(str::parse::<Arch>).transpose().map_err(|error| error.to_string())?;
        Ok(Self(run.parse()?, arch))
    }
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    let backend = Backend::open(settings).await?;
    let mut query = DiffQuery::default();
    let run = match (&args.variants[..], &args.runs[..]) {
        ([], []) => backend.find(RunChoice::Last).await?,
        ([], [Pick(run, arch)]) => {
            query.arch = *arch;
            backend.find(*run).await?
        }
        ([], [Pick(before, against_arch), Pick(after, arch), ..]) => {
            let against = Some(backend.find(*before).await?.id);
            query =
                DiffQuery { against, arch: arch.or(*against_arch), against_arch: *against_arch };
            backend.find(*after).await?
        }
        ([before, after], _) => {
            let run = backend.last_of(args.suite, Some(after.trim().to_owned())).await?;
            let (suite, variant) = (Some(run.suite.clone()), Some(before.trim().to_owned()));
            query.against = Some(backend.last_of(suite, variant).await?.id);
            run
        }
        _ => return Err(BadInput("--variants takes two names, like own,vendor".into()).into()),
    };
    let comparison = backend.compare(&run, query).await?;
    if args.json {
        return print_json(&comparison);
    }
    let mut out = BufWriter::new(io::stdout());
    for (index, on_arch) in comparison.archs.iter().enumerate() {
        write!(out, "{}", if index > 0 { "\n" } else { "" })?;
        write_arch(on_arch, &mut out)?;
    }
    out.flush()?;
    Ok(Exit::Success)
}

fn write_arch(on: &ArchComparison, out: &mut impl Write) -> io::Result<()> {
    let before = on.before.as_ref().map_or_else(|| "no baseline".to_owned(), side_words);
    let changes = change_list(|change| on.changes.of(change));
    writeln!(out, "{} against {before}: {changes}", side_words(&on.after))?;
    let mut tests: Vec<&Difference> = on.tests.iter().collect();
    tests.sort_by_key(|test| test.change);
    let rows: Vec<Vec<String>> = tests.into_iter().map(row).collect();
    if rows.is_empty() {
        return Ok(());
    }
    table::write(out, &["change", "before", "after", "test"], &rows)
}

fn row(test: &Difference) -> Vec<String> {
    let cell = |cell: Option<Cell>| match cell {
        Some(cell) if test.change == Change::Slower => text::duration(cell.duration_ms),
        Some(Cell { verdict, .. }) => {
            text::verdict_style(verdict).apply_to(text::verdict_words(verdict)).to_string()
        }
        None => "-".to_owned(),
    };
    let known = test.known.as_ref().map(|known| format!("  (known: {})", known.reason));
    let name = text::plain(&format!("{}{}", test.test, known.unwrap_or_default()));
    vec![test.change.as_str().replace('_', " "), cell(test.before), cell(test.after), name]
}
