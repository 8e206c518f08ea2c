"""Run the short studies, print their tables and save their figures under results/."""

from experiments import default_table, exam, mixtures, rare_events, three_faces

if __name__ == "__main__":
    three_faces.main()
    rare_events.main()
    default_table.main()
    exam.main()
    mixtures.main((mixtures.RING,), seeds=1)
