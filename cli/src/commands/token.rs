use std::io::{self, Write};

use anyhow::Result;
use gpulane_model::api::{IssuedToken, NewToken};
use gpulane_model::{Role, Token, TokenId};
use reqwest::Method;

use crate::backend::Backend;
use crate::exit::{BadInput, Exit};
use crate::report::{table, text};
use crate::settings::Settings;

/// Manage a server's tokens, in its database or with --server
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Print a new token; it cannot be shown again
    Create {
        /// read, submit, worker or admin
        #[arg(long)]
        role: Role,

        /// Who or what it is for [default: the role]
        #[arg(long)]
        name: Option<String>,
    },
    /// List tokens, without their secrets
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// End a token at once
    Revoke {
        /// Its id, from `token list`
        id: TokenId,
    },
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    let backend = Backend::open(settings).await?;
    let mut out = io::stdout();
    match args.action {
        Action::Create { role, name } => {
            let new = NewToken { role, name };
            let issued: IssuedToken = match &backend {
                Backend::Local(local) => gpulane_server::issue_token(local.store(), &new).await?,
                Backend::Remote(client) => client.post("/tokens", &new).await?,
            };
            writeln!(out, "{}", issued.secret)?;
        }
        Action::List { json } => {
            let tokens: Vec<Token> = match &backend {
                Backend::Local(local) => local.store().tokens().await?,
                Backend::Remote(client) => client.get("/tokens", &()).await?,
            };
            table::print(json, &tokens, &["id", "name", "role", "created", "revoked"], row)?;
        }
        Action::Revoke { id } => {
            let revoked: Option<Token> = match &backend {
                Backend::Local(local) => local.store().revoke_token(id).await?,
                Backend::Remote(client) => {
                    client.json(client.request(Method::DELETE, &format!("/tokens/{id}"))).await?
                }
            };
            let token = revoked.ok_or_else(|| BadInput(format!("there is no token {id}")))?;
            eprintln!("Revoked token {id} ({}).", text::plain(&token.name));
        }
    }
    Ok(Exit::Success)
}

fn row(token: &Token) -> Vec<String> {
    let (created, revoked) = (text::time(token.created_at_ms), token.revoked_at_ms.map(text::time));
    vec![
        token.id.to_string(),
        text::plain(&token.name),
        token.role.to_string(),
        created,
        revoked.unwrap_or_default(),
    ]
}
