-- One document's terms and their counts. The planner puts this in line, where the table that counts single words is
-- kept from one document to the next. It expects 100 terms or more, which _wide_weights relies on.
CREATE OR REPLACE FUNCTION @schema@._document_terms(
    text text, terms text[], counts integer[], has_terms boolean,
    ngrams integer, char_ngrams text, stop_words text[], folding text, features text
)
RETURNS TABLE (term text, count integer)
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $function$
    @document_terms@
$function$;
