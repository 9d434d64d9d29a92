"""`teacher_logprobs`: a teacher's distributions for a shard's own ids, stored beside them."""
