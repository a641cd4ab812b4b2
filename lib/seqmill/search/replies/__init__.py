"""chatbot-rnn: a recurrent language model of transcripts, whose reply is its next line."""
