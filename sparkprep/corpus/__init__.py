"""Running a pipeline over a whole corpus, on either executor: fitting, corpus stages and writing."""
