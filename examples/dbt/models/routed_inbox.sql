-- depends_on: {{ ref('promotion') }}
{{ config(materialized='incremental', unique_key='id') }}

{% set due %}
    select id, body from {{ ref('inbox') }} as inbox
    {% if is_incremental() %}
    where not exists (select from {{ this }} as routed where routed.id = inbox.id and routed.body = inbox.body)
    {% endif %}
{% endset %}

select inbox.id, inbox.body, predicted.label as team, predicted.probability, now() as scored_at
from nbsql.predict_query('tickets', $${{ due }}$$, min_probability => 0.6) as predicted
join {{ ref('inbox') }} as inbox on inbox.id = predicted.id::integer
