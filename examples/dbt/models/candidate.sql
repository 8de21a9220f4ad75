-- Makes the candidate equal to the tickets. The table that this leaves is the report of what changed.
select * from nbsql.sync('tickets_candidate', $$select id, team, body from {{ ref('tickets') }}$$)
