use gpulane_model::{Role, TokenId};
use gpulane_store::SessionKind::{Cookie, Link};

use crate::rig::Rig;

on_both!(
    a_token_works_until_it_is_revoked_and_its_secret_is_not_stored,
    a_session_ends_with_its_time_or_its_token_and_a_link_is_no_cookie
);

async fn a_token_works_until_it_is_revoked_and_its_secret_is_not_stored(rig: Rig) {
    let token = rig.store.add_token("bot", Role::Admin, "s3cret").await.unwrap();
    assert_eq!((&*token.name, token.role, token.created_at_ms), ("bot", Role::Admin, rig.now_ms()));
    assert_eq!(rig.store.token_for("s3cret").await.unwrap().as_ref(), Some(&token));
    assert_eq!(rig.store.token_for("S3cret\0").await.unwrap(), None);
    let in_clear = "SELECT count(*) FROM token WHERE secret_hash LIKE '%s3cret%'";
    assert_eq!(rig.database.number(in_clear), 0);

    let revoked = rig.store.revoke_token(token.id).await.unwrap().unwrap();
    assert_eq!(revoked.revoked_at_ms, Some(rig.now_ms()));
    rig.advance(5);
    assert_eq!(rig.store.revoke_token(token.id).await.unwrap().as_ref(), Some(&revoked));
    assert_eq!(rig.store.revoke_token(TokenId(99)).await.unwrap(), None);
    assert_eq!(rig.store.token_for("s3cret").await.unwrap(), None);
    assert_eq!(rig.store.tokens().await.unwrap()[1..], [revoked]);
}

async fn a_session_ends_with_its_time_or_its_token_and_a_link_is_no_cookie(rig: Rig) {
    let token = rig.store.add_token("ann", Role::Read, "s3cret").await.unwrap().id;
    for (kind, secret, life_ms) in [(Link, "link", 9), (Cookie, "short", 9), (Cookie, "long", 99)] {
        rig.store.add_session(kind, secret, token, life_ms).await.unwrap();
    }
    let works = async |kind, secret| rig.store.session_token(kind, secret).await.unwrap().is_some();
    assert!(works(Link, "link").await && !works(Cookie, "link").await);
    assert!(rig.store.end_session("link").await.unwrap());
    assert!(!rig.store.end_session("link").await.unwrap());
    assert!(works(Cookie, "short").await);
    rig.advance(9);
    assert!(!works(Cookie, "short").await && works(Cookie, "long").await);
    rig.store.revoke_token(token).await.unwrap();
    assert!(!works(Cookie, "long").await);
}
