-- A week's messages, since one night's may be too few to show a change.
select * from nbsql.drift(
    'tickets', $$select id, body from {{ ref('routed_inbox') }} where scored_at > now() - interval '7 days'$$
)
