-- depends_on: {{ ref('candidate') }}

-- The live model changes only if the candidate is no worse. The table that this leaves is the comparison.
select * from nbsql.promote('tickets_candidate', 'tickets')
