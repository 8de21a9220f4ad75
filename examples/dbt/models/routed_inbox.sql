-- depends_on: {{ ref('ticket_model') }}

select inbox.id, inbox.body, predicted.label as team, predicted.probability
from nbsql.predict_query('tickets', $$select id, body from {{ ref('inbox') }}$$, min_probability => 0.6) as predicted
join {{ ref('inbox') }} as inbox on inbox.id = predicted.id::integer
