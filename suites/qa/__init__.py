"""Open questions: MUSIC-AVQA, MSVD-QA, ActivityNet-QA, or your own."""
